"""A replayed card is the same, byte for byte, on every run."""

from collections.abc import Mapping

from kaji_nb.formats.records import PICTURES
from kaji_nb.replay.noise import steady
from kaji_nb.runtime.output import SAMPLE, STREAMED
from kaji_nb.transcript.blocks import Call, Display, Stream
from kaji_nb.transcript.fold import Transcript


def make_steady(transcript: Transcript, pictures: Mapping[str, str]) -> None:
    """`pictures` take the place of those that were drawn."""
    for call in (block for block in transcript.blocks if isinstance(block, Call)):
        call.result, call.problem = steady(call.result), steady(call.problem)
        for output in call.outputs:
            if isinstance(output, Stream):
                output.pieces = [steady(_exact_part(output.text))]
            elif isinstance(output, Display):
                output.bundle = {
                    kind: pictures.get(output.picture, value) if kind in PICTURES else steady(value)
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
