"""A turn's saved card is the same, byte for byte, when it is first run and whenever it is replayed."""

from html import unescape

from kaji_nb.core.text import as_printed
from kaji_nb.formats.records import PICTURES, Record
from kaji_nb.replay.noise import steady
from kaji_nb.runtime.output import SAMPLE, STREAMED
from kaji_nb.transcript.blocks import Call, Stream
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.outputs import bundle_html, picture_of


def show_as_recorded(transcript: Transcript, record: Record) -> None:
    """Draw the turn from its record, with its times and costs, wherever this run agrees with that."""
    recorded = Transcript(record.turn.events)
    if len(recorded.calls) != len(transcript.calls):
        return
    for then, now in zip(recorded.calls, transcript.calls, strict=True):
        then.skipped, then.withheld = now.skipped, now.withheld
        if then.arguments != now.arguments:  # An unsigned call was edited.
            then.proposed, then.final_arguments, then.approval = then.arguments, now.arguments, now.approval
        if not _record_has_all(then, now):
            then.outputs, then.displays, then.result = now.outputs, now.displays, now.result
            if transcript.replayed:
                _steady_call(then)
    vars(transcript).update(vars(recorded))


def _record_has_all(then: Call, now: Call) -> bool:
    """It has no output that the model did not get, and a plot may have changed though no text has."""
    lines = set(now.repeated.split("\n"))
    printed = (as_printed(output.text) for output in now.outputs if isinstance(output, Stream))
    is_whole = all(line in lines for text in printed for line in text.split("\n") if line.strip())
    return is_whole and _looks(then) == _looks(now)


def _looks(call: Call) -> list[str]:
    """Each display as the card draws it. A picture has no noise, and is too long to search for any."""
    return [
        picture_of(each.bundle) or steady(unescape(bundle_html(each.bundle)))
        for each in call.displays.values()
    ]


def make_steady(transcript: Transcript) -> None:
    """For a replay that is not as recorded."""
    for call in transcript.calls:
        _steady_call(call)


def _steady_call(call: Call) -> None:
    call.result, call.problem = steady(call.result), steady(call.problem)
    for output in call.outputs:
        if isinstance(output, Stream):
            output.pieces = [steady(_exact_part(output.text))]
        else:
            output.bundle = {
                kind: value if kind in PICTURES else steady(value)
                for kind, value in output.bundle.items()
                if isinstance(value, str)
            }


def _exact_part(text: str) -> str:
    """Of a flood the log has only samples, taken by the clock. Its start and its end are always there."""
    return (
        text
        if len(text) < STREAMED - SAMPLE
        else f"{text[: STREAMED // 5]}\n[… cut …]\n{text[-SAMPLE // 3 :]}"
    )
