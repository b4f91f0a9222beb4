"""A turn that comes from its record."""

import os

from kaji_nb.core.errors import KajiError
from kaji_nb.events.extensions import ContextAttached
from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import Key, Place, Record
from kaji_nb.notebook.display.steady import make_steady
from kaji_nb.notebook.document.file import saved_markdown
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.turn.options import LAST_ERROR, TurnOptions
from kaji_nb.notebook.turn.staged import StagedTurn
from kaji_nb.replay.runtime import ReplayRuntime, remark
from kaji_nb.transcript.fold import Transcript

UNSIGNED = "This call comes from a record that you have not signed. Its saved card may have shown other code."


class ReplayedTurn(StagedTurn):
    def __init__(
        self, notebook: KernelState, wish: TurnOptions, key: Key, place: Place, record: Record
    ) -> None:
        super().__init__(notebook, wish, key, place, record)
        self.record = record
        self.runner.questions.caution = UNSIGNED
        recorded = record.turn
        then = {
            str(e.metadata.get("name")): e.metadata for e in recorded.events if isinstance(e, ContextAttached)
        }
        now = {attachment.name: attachment.event.metadata for attachment in self.preamble.attachments}
        changed = [name for name in key.attachments if name in then and then[name] != now.get(name)]
        self.is_about_another_error = (
            LAST_ERROR in changed and not notebook.shell.last_execution_succeeded and LAST_ERROR in now
        )
        self.rerun = ReplayRuntime(
            **self.plan.runtime_fields(self.runner.main),
            approver=self.runner.questions,
            holds_results=not self.plan.shares_values,
            recorded=recorded,
            trusted=notebook.tapes.trusts(record),
            strict=notebook.tapes.mode == "only",
            differences=[
                f"The attachment {name} {'has changed' if name in now else 'is gone'}"
                for name in changed
                if name != LAST_ERROR
            ],
        )

    def run(self) -> Turn:
        turn, rerun = super().run(), self.rerun
        if self.runner.questions.unanswered:
            raise KajiError(
                "APPROVAL_UNAVAILABLE",
                "The recorded calls did not run: you have not signed them, and nobody can approve them here",
                hint="Sign them with `kaji-nb trust NOTEBOOK`, or add --trust to %kaji_tape or kaji-nb run.",
            )
        if rerun.newly_failed or (rerun.strict and rerun.differences):
            hint = "Restore what it worked on, or record it anew with --live."
            raise KajiError("REPLAY_DIFFERED", rerun.differences[0], hint=hint)
        return turn

    async def work(self) -> Turn:
        after = self.record.notes.get("after", "")
        if self.is_rerun and not after:  # Run All has begun again, and will replace the later turns too.
            self.past = ""
        self.rerun.same_past = after == self.past
        remarks = (
            [] if self.rerun.same_past else [remark("Earlier turns have changed since this was recorded.")]
        )
        markdown = (
            saved_markdown(self.notebook.shell, self.notebook.runs.cell_id, self.key.prompt)
            if self.preamble.wants_markdown
            else ()
        )
        return await self.converse(self.rerun, remarks, markdown, released=())

    def seal(self, turn: Turn, transcript: Transcript) -> Record:
        """The record stays whatever came of this run, so that it is not lost."""
        if turn.status == "cancelled":
            self.notebook.runs.leave_unfinished()
        if self.rerun.vouched_for:
            self.notebook.tapes.keep(self.record, self.place)
        else:
            self.notebook.tapes.remember(self.record, self.place)
        # nbval leaves pictures out of its comparison, but cannot see that a card's HTML holds one.
        in_nbval = self.notebook.runs.is_headless and ".ipynb::" in os.environ.get("PYTEST_CURRENT_TEST", "")
        make_steady(transcript, self.record.pictures if in_nbval else {})
        return self.record
