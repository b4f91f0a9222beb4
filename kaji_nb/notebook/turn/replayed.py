"""A turn that comes from its record."""

from dataclasses import dataclass
from functools import partial

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import clip, counted
from kaji_nb.events.extensions import Notice
from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import Record, can_replay
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.display.steady import show_as_recorded
from kaji_nb.notebook.state.reruns import Replaced
from kaji_nb.notebook.state.session_state import Step
from kaji_nb.notebook.state.tapes import Found
from kaji_nb.notebook.turn.observation import Observation
from kaji_nb.notebook.turn.prompt_context import PromptContext
from kaji_nb.replay.calls import calls_as_text
from kaji_nb.replay.runtime import ReplayRuntime, remark
from kaji_nb.runtime.approval import ApprovalContext, Decision
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.transcript.fold import Transcript

UNSIGNED = "This call comes from a record that you have not signed. Its saved card may have shown other code."
ANOTHERS = (
    "This call was recorded in another cell with the same prompt. Reject it, and the next run asks anew."
)


@dataclass
class Replayed:
    """The source of a turn that has a record. Its calls run again, and no model is asked."""

    context: PromptContext
    runner: ForegroundRunner
    step: Step
    replaced: Replaced
    found: Found

    def __post_init__(self) -> None:
        assert self.found.record
        self.record = record = self.found.record
        self.setup, self.tapes = self.context.setup, self.context.setup.kernel.tapes
        self.runner.questions.caution = ANOTHERS if self.found.is_anothers else UNSIGNED
        had_run = not self.step.cell_id and self.setup.session.drop_earlier_run(record.turn)
        self._runs_again = had_run or bool(self.replaced.steps)
        self._observation = observation = Observation(self.setup, self.step, self.found)
        self._has_signed_all = False
        self.runtime = ReplayRuntime(
            **self.setup.runtime_fields(self.runner.main),
            approver=self,
            holds_results=not self.setup.shares_values,
            recorded=record.turn,
            trusted=self.tapes.tape.trusted or (self.tapes.trusts(record) and not self.found.is_anothers),
            runs_nothing=record.key.writes,
            strict=self.tapes.is_strict,
            differences=[
                *["A call was edited after the answer was given"] * bool(record.data.get("edited")),
                *self.context.changed_attachments(record),
                *(() if record.key.writes else observation.differences_before(record)),
            ],
            look_again=partial(self.runner.main.run, partial(observation.differences_after, record)),
            found_written=self.setup.kernel.undo_history.found_written,
            later_digests=partial(self.tapes.tape.later_digests, record),
        )

    async def converse(self) -> Turn:
        if self.found.is_reworded:
            await self._offer()
        then = self.record.notes.after
        # Run All has begun again, and will replace the later turns too.
        past = "" if self._runs_again and not then else self.setup.session.lineage.digest
        self.runtime.same_past = past == then
        remarks = [
            self.found.remark,
            "This was recorded in another cell with the same prompt." * self.found.is_anothers,
            "Earlier turns have changed since this was recorded." * (past != then),
        ]
        guarded = [each for each in self.context.attachments if each.guarded]
        sent = await self.context.gather(self.runner, self.replaced.left, guarded)
        preamble = [*map(remark, filter(None, remarks)), *sent]
        return await self.setup.start(self.runtime, self.runner, preamble, self.found.place, past)

    async def _offer(self) -> None:
        question = (
            "No model is set up to answer this prompt. This cell has a recorded turn for "
            f"“{clip(self.record.key.prompt, 300)}”. Replay that?"
        )
        with self.runner.cancellation.scope():
            if await self.runner.questions.permits(question):
                return
        hint = "To ask it, set a key or Kaji.model, or add -m local for a small model on this machine."
        raise usage("No model is set up, and this prompt has no record", hint)

    async def request(self, call: ToolCall, context: ApprovalContext) -> Decision:
        """Approves a call that is not trusted. Always allow must not let code run that nobody has seen."""
        questions, always = self.runner.questions, self.setup.grants.always
        if self._has_signed_all:
            return Decision.approve(by="user")
        decision = await questions.request(call, context)
        if always:
            always.clear()
            records = list(dict.fromkeys([self.record, *self.tapes.unsigned()]))
            code = "\n\n".join(filter(None, (calls_as_text(record.turn) for record in records)))
            question = (
                f"This is all that {counted(len(records), 'recorded turn')} can run. Sign it, to run unasked?"
            )
            if await questions.permits(question, code):
                self.tapes.sign_all(records)
                self._has_signed_all = True
        return decision

    def record_of(self, turn: Turn, transcript: Transcript) -> Record | None:
        """A cell's own record stays whatever came of this run, so that it is not lost."""
        runtime, record = self.runtime, self.record
        self.step.is_recorded = can_replay(turn) and not (runtime.was_refused or runtime.newly_failed)
        if turn.status == "cancelled" or runtime.was_refused:
            self.setup.kernel.cells.leave_unfinished()
        if self.found.is_anothers and not self.step.is_recorded:
            self.tapes.turn_down(self.found)
            return None
        self.tapes.adopt(self.found)
        if runtime.was_edited and self.step.is_recorded:
            record = Record.of(turn, observed=self._observation.to_json(), edited=bool(runtime.differences))
        keep = self.tapes.keep if runtime.vouched_for else self.tapes.remember
        keep(record, self.found.place)
        if turn.status == self.record.turn.status and not (runtime.differences or runtime.has_new_warning):
            remarks = [event for event in turn.events if isinstance(event, Notice) and event.notes.replay]
            show_as_recorded(transcript, record)
            reasons = [call.skipped for call in transcript.calls]
            if self.runner.view.tell_skipped(reasons, remarks[-1].text if runtime.not_rerun else ""):
                remarks = remarks[:-1] if runtime.not_rerun else remarks
                for call in transcript.calls:
                    call.skipped = None
            for event in remarks:
                transcript.apply(event.model_copy(update={"timestamp": transcript.ended}))
        return record

    def check(self, turn: Turn) -> None:
        runtime, options = self.runtime, self.setup.options
        if self.runner.questions.unanswered:
            raise KajiError(
                "APPROVAL_UNAVAILABLE",
                "The recorded calls did not run: you have not signed them, and nobody can approve them here",
                hint="Sign them with `kaji-nb trust NOTEBOOK`, or add --trust to %kaji_tape or kaji-nb run.",
            )
        hint = "Restore what it worked on, or ask again with --live."
        if runtime.differences and (runtime.newly_failed or runtime.strict):
            raise KajiError("REPLAY_DIFFERED", runtime.differences[0], hint=hint)
        if not options.cell and (doubts := runtime.differences + runtime.not_rerun):
            taken = f"bound to `{options.into}`" if options.into else "returned"
            hint = hint if runtime.differences else "Ask again with --live."
            error = KajiError(
                "REPLAY_DIFFERED", f"{doubts[0]}, so the recorded answer is not {taken}", hint=hint
            )
            if options.takes_value:
                raise error
            turn._doubt = error  # The caller of `ask` may yet take its value.
