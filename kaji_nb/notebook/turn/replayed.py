"""A turn that comes from its record."""

from kaji_nb.core.errors import KajiError
from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import Place, Record
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.display.steady import make_steady, show_as_recorded
from kaji_nb.notebook.state.session_state import Step
from kaji_nb.notebook.turn.prompt_context import PromptContext
from kaji_nb.replay.runtime import ReplayRuntime, remark
from kaji_nb.transcript.fold import Transcript

UNSIGNED = "This call comes from a record that you have not signed. Its saved card may have shown other code."


class Replayed:
    """The source of a turn that has a record. Its calls run again, and no model is asked."""

    def __init__(
        self, context: PromptContext, runner: ForegroundRunner, place: Place, record: Record
    ) -> None:
        self.context, self.runner, self.place, self.record = context, runner, place, record
        self.setup, self.kernel = context.setup, context.setup.kernel
        runner.questions.caution = UNSIGNED
        self.runtime = ReplayRuntime(
            **self.setup.runtime_fields(runner.main),
            approver=runner.questions,
            holds_results=not self.setup.shares_values,
            recorded=record.turn,
            trusted=self.kernel.tapes.trusts(record),
            strict=self.kernel.tapes.mode == "only",
            differences=context.changed_attachments(record),
        )

    async def converse(self, step: Step) -> Turn:
        then = self.record.notes.after
        # Run All has begun again, and will replace the later turns too.
        past = "" if step.is_rerun and not then else self.setup.session.lineage.digest
        self.runtime.same_past = past == then
        remarks = [] if past == then else [remark("Earlier turns have changed since this was recorded.")]
        guarded = [each for each in self.context.attachments if each.guarded]
        sent = await self.context.gather(self.runner, step, guarded)
        return await self.setup.start(self.runtime, self.runner, [*remarks, *sent], self.place, past)

    def record_of(self, turn: Turn, transcript: Transcript) -> Record:
        """The record stays whatever came of this run, so that it is not lost."""
        tapes, cells = self.kernel.tapes, self.kernel.cells
        if turn.status == "cancelled":
            cells.leave_unfinished()
        (tapes.keep if self.runtime.vouched_for else tapes.remember)(self.record, self.place)
        if self.runtime.differences or not self.runtime.same_past or turn.status != self.record.turn.status:
            make_steady(transcript)
        else:
            show_as_recorded(transcript, self.record)
        return self.record

    def check(self) -> None:
        if self.runner.questions.unanswered:
            raise KajiError(
                "APPROVAL_UNAVAILABLE",
                "The recorded calls did not run: you have not signed them, and nobody can approve them here",
                hint="Sign them with `kaji-nb trust NOTEBOOK`, or add --trust to %kaji_tape or kaji-nb run.",
            )
        if self.runtime.newly_failed or (self.runtime.strict and self.runtime.differences):
            hint = "Restore what it worked on, or record it anew with --live."
            raise KajiError("REPLAY_DIFFERED", self.runtime.differences[0], hint=hint)
