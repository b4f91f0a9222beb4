"""What a finished turn puts in sight, and what it folds away."""

import base64
import struct
from dataclasses import dataclass, field

from kaji_nb.transcript.blocks import Block, Call, Display, Prose, Thinking
from kaji_nb.transcript.fold import Transcript

MAX_LEAD_IN = 300
"""Characters. What the model says before a call is part of that step, unless it is longer."""
LAST_STEPS = 3
LONG_TURN = 8
"""Steps. From so many on, a plot of the usual size is drawn smaller, so that the turn fits a screen."""
USUAL_PLOT, SMALL_PLOT = 520, 300
"""Heights in pixels."""


@dataclass(eq=False)
class Step(Block):
    """A call as one line, which opens to its code and output."""

    call: Call
    lead_in: list[Block] = field(default_factory=list)
    is_open: bool = False
    is_repaired: bool = False
    """It failed, and a later call worked."""
    apart: list[Display] = field(default_factory=list)
    """Outputs that are shown outside the fold."""


@dataclass(eq=False)
class Exhibits(Block):
    """The plots and the final table."""

    displays: list[Display]


@dataclass(eq=False)
class Answer(Block):
    prose: Prose
    unchecked: list[str]
    follows_steps: bool


def step_of(call: Call) -> Step:
    is_busy = call.state in ("writing", "asking", "running") or (call.state == "queued" and call.approval)
    pictures = [display for display in call.displays.values() if display.picture_type]
    is_open = bool(is_busy) or call.recorded is not None
    return Step(call, is_open=is_open, apart=[] if call.state == "failed" else pictures)


def arranged(transcript: Transcript) -> list[Block]:
    blocks: list[Block] = []
    for block in transcript.blocks:
        blocks.append(_with_lead_in(step_of(block), blocks) if isinstance(block, Call) else block)
    steps = [block for block in blocks if isinstance(block, Step)]
    end = blocks.index(steps[-1]) + 1 if steps else 0
    said = [block for block in blocks[end:] if isinstance(block, Prose)]
    if said:
        blocks[blocks.index(said[-1])] = Answer(said[-1], transcript.unchecked, bool(steps))
    elif steps:  # With no answer, how the last step went is the news.
        steps[-1].is_open = True
    worked = [step for step in steps if step.call.state == "done"]
    for step in steps[: steps.index(worked[-1])] if worked else ():
        step.is_repaired = step.call.state == "failed"
    _set_final_table_apart(worked)
    if displays := [display for step in steps for display in step.apart]:
        end += end < len(blocks) and isinstance(blocks[end], Thinking)
        blocks.insert(end, Exhibits(displays))
    return blocks


def plots(transcript: Transcript) -> list[Display]:
    """Those that a notebook keeps as outputs of their own, which every viewer and export knows."""
    shown = (display for call in transcript.calls for display in step_of(call).apart)
    return [display for display in shown if display.picture_type in ("image/png", "image/jpeg")]


def plot_size(plot: Display, transcript: Transcript) -> dict[str, int]:
    """Empty for its own size."""
    if plot.picture_type != "image/png" or len(transcript.calls) < LONG_TURN:
        return {}
    try:
        width, height = struct.unpack(">II", base64.b64decode(plot.bundle["image/png"][:32])[16:])
    except (ValueError, struct.error):
        return {}
    return {"width": width * SMALL_PLOT // height} if SMALL_PLOT < height <= USUAL_PLOT else {}


def _with_lead_in(step: Step, before: list[Block]) -> Step:
    """Takes it from the end of `before`."""
    while before and (isinstance(last := before[-1], Thinking) or _is_brief(last)):
        step.lead_in.insert(0, before.pop())
    return step


def _is_brief(block: Block) -> bool:
    return isinstance(block, Prose) and len(block.text) <= MAX_LEAD_IN


def _set_final_table_apart(worked: list[Step]) -> None:
    """A table from early in a long turn was only a look at the data."""
    for step in reversed(worked[-max(LAST_STEPS, len(worked) // 2) :]):
        tables = [display for display in step.call.displays.values() if display.is_document]
        if tables:
            step.apart[:0] = [] if step.is_open else tables[-1:]
            return
