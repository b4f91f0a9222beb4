"""A turn that asks the model."""

from dataclasses import dataclass

from kaji_nb.core.errors import KajiError
from kaji_nb.core.text import counted
from kaji_nb.events.extensions import Notice
from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import Record, can_replay, origin
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.display.steady import show_as_recorded
from kaji_nb.notebook.document.bridge import page_lacks_bridge
from kaji_nb.notebook.kernel.pump import cell_request
from kaji_nb.notebook.state.reruns import Replaced
from kaji_nb.notebook.state.session_state import Step
from kaji_nb.notebook.state.tapes import Found
from kaji_nb.notebook.turn.observation import Observation
from kaji_nb.notebook.turn.prompt_context import Attachment, PromptContext
from kaji_nb.runtime.loop import Runtime
from kaji_nb.runtime.provider import Message
from kaji_nb.transcript.fold import Transcript

_NO_EXTENSION = (
    "This page lacks the kaji-nb extension, which reads and writes its cells. Install kaji-nb "
    "where the Jupyter server runs, and reload the page. That also brings the card's buttons."
)
_NO_WRITING = (
    "This front end lets kaji-nb write no cells, so the code goes in one new cell below, not yet run."
)


@dataclass
class Live:
    """The source of a turn that has no record: the model."""

    context: PromptContext
    runner: ForegroundRunner
    step: Step
    replaced: Replaced
    found: Found

    def __post_init__(self) -> None:
        self.setup = self.context.setup
        self.setup.kernel.tapes.warn_if_headless(self.setup.options.live)
        self.setup.kernel.toolbox.stays_here = self.setup.stays_here
        self._page_notices = self._about_the_page()
        if self.setup.document.is_live:
            self.setup.kernel.cells.follow_page([cell.id for cell in self.setup.document.cells])
        self._observation = Observation(self.setup, self.step, self.found)

    async def converse(self) -> Turn:
        setup, context, questions = self.setup, self.context, self.runner.questions
        held_back: list[Turn] = []
        withheld = [each for each in context.attachments if each.guarded]
        with self.runner.cancellation.scope():
            await setup.provider.prepare(questions)
            questions.underway = None
            withheld = [each for each in withheld if not await self._may_send(each)]
            held_back = await self._turns_held_back()
        release = None if setup.shares_values else questions.release
        runtime = Runtime(
            **setup.runtime_fields(self.runner.main), approver=setup.approver(questions), release=release
        )
        notices = [Notice(text=f"The values of {each.name} were not sent to the model.") for each in withheld]
        if held_back:
            notices.append(
                Notice(text=f"Left out {counted(len(held_back), 'turn')} that stayed on this machine.")
            )
        setup.leave_out(held_back)
        sent = await context.gather(self.runner, self.replaced.left, withheld)
        preamble = [
            *self._page_notices,
            *self._introduction(),
            *self._instructions(),
            *notices,
            *context.notices,
            *sent,
        ]
        return await setup.start(
            runtime, self.runner, preamble, self.found.place, setup.session.lineage.digest
        )

    def record_of(self, turn: Turn, transcript: Transcript) -> Record | None:
        """Without a new one, the cell keeps the one that it had."""
        if not can_replay(turn) or (turn.shortfall and self.setup.options.takes_value):
            return None if self.found.is_anothers else self.found.record
        observed = self._observation.to_json()
        record = Record.of(turn, observed=observed) if observed else Record.of(turn)
        self.setup.kernel.tapes.adopt(self.found)  # The record that this one replaces must not come back.
        self.setup.kernel.tapes.keep(record, self.found.place)
        self.step.is_recorded = True
        show_as_recorded(transcript, record)
        return record

    def check(self, turn: Turn) -> None:
        if names := list(dict.fromkeys(self.runner.questions.unanswered)):
            raise KajiError(
                "APPROVAL_UNAVAILABLE",
                f"{', '.join(names)} did not run, because nobody can approve it here",
                hint=f"To let it run unasked, add --allow {names[0]}, or set KAJI_ALLOW={','.join(names)}.",
            )

    async def _may_send(self, attachment: Attachment) -> bool:
        event = attachment.event
        if await self.runner.questions.release(Message("user", event.text, event.images)):
            return True
        if attachment.stand_in is None:
            message = f"Nothing was sent, as {attachment.name} was not released"
            raise KajiError("APPROVAL_REJECTED", message, hint="Release it, or set Kaji.share to 'all'.")
        return False

    async def _turns_held_back(self) -> list[Turn]:
        """Turns with a model on this machine go to another host only if the user says so."""
        setup, may_leave = self.setup, self.setup.session.may_leave
        if new := [turn for turn in setup.local_turns() if origin(turn) not in may_leave]:
            question = (
                f"This session has {counted(len(new), 'turn')} with a model on this machine. "
                f"Send what was said and attached there to {setup.provider.info.host} too?"
            )
            if (answer := await self.runner.questions.permits(question)) is not None:
                may_leave.update(dict.fromkeys(map(origin, new), answer))
        return [turn for turn in setup.local_turns() if not may_leave.get(origin(turn))]

    def _about_the_page(self) -> list[Notice]:
        setup, said = self.setup, self.setup.kernel.introduced
        is_live = setup.document.is_live  # Opening it is what tells whether the page has the extension.
        lacks = page_lacks_bridge(cell_request(getattr(setup.kernel.shell, "kernel", None)).client)
        notices = [Notice(text=_NO_EXTENSION, warning=True)] * (lacks and _NO_EXTENSION not in said)
        said.update(notice.text for notice in notices)
        return notices + [Notice(text=_NO_WRITING)] * bool(setup.writer and not is_live)

    def _instructions(self) -> list[Notice]:
        """Named on the first card, and again when they change."""
        instructions, introduced = self.setup.instructions, self.setup.kernel.introduced
        if not instructions.names or str(instructions) in introduced:
            return []
        introduced.add(str(instructions))
        return [Notice(text=f"The project's instructions: {', '.join(instructions.names)}.")]

    def _introduction(self) -> list[Notice]:
        info, introduced = self.setup.provider.info, self.setup.kernel.introduced
        chosen = f"No model is set, so this uses {info.spec} on {info.host}." * (
            not self.setup.settings["model"]
        )
        text = "" if info.spec in introduced else f"{chosen} {info.note}".strip()
        introduced.add(info.spec)
        return [Notice(text=text)] if text else []
