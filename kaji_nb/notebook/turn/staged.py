"""What live and replayed turns share: the stage, the context, and the record in the cell's output."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

from kaji_nb.events.extensions import Compacted
from kaji_nb.events.models import Event
from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import Key, Place, Record
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.turn.options import TurnOptions
from kaji_nb.notebook.turn.prompt_context import Attachment, PromptContext
from kaji_nb.notebook.turn.setup import resolve_setup
from kaji_nb.runtime.loop import Runtime
from kaji_nb.transcript.fold import Transcript


class StagedTurn(ABC):
    def __init__(
        self, notebook: KernelState, wish: TurnOptions, key: Key, place: Place, record: Record | None = None
    ) -> None:
        self.notebook, self.wish, self.key, self.place = notebook, wish, key, place
        self.plan = resolve_setup(notebook, wish, record)
        self.session = notebook.session(key.session)
        self.answer = wish.answer_type(notebook.shell.user_ns)
        self.preamble = PromptContext(self.plan, wish, replaying=record is not None)
        self.is_rerun = bool(notebook.reruns.replaced(self.session))
        self.runner = ForegroundRunner(notebook.shell, self.session, self.plan.grants)
        self.past = ""
        """The digest of the conversation so far."""

    @abstractmethod
    async def work(self) -> Turn:
        """Runs on the private loop, and ends in `converse`."""

    @abstractmethod
    def seal(self, turn: Turn, transcript: Transcript) -> Record | None:
        """The record for the cell's output."""

    def run(self) -> Turn:
        return self.runner.run(self._begin, self._close)

    async def converse(
        self,
        runtime: Runtime,
        remarks: Sequence[Event],
        markdown: Sequence[str],
        released: Sequence[Attachment],
    ) -> Turn:
        info = self.plan.provider.info
        notes = {"place": list(self.place), "after": self.past, "small": info.small, "agent": info.is_agent}
        gather = partial(self.preamble.events, markdown, released)
        context = [] if self.runner.cancellation.requested else await self.runner.main.run(gather)
        return await runtime.turn(
            self.wish.prompt,
            session=self.session.id,
            principal="user",
            preamble=[*remarks, *context],
            answer=self.answer,
            notes=self.key.notes | {name: value for name, value in notes.items() if value},
            cancellation=self.runner.cancellation,
        )

    async def _begin(self) -> Turn:
        self.notebook.reruns.begin()
        self.past = self.notebook.thread(self.session).lineage.digest
        self._start = self.session.last_sequence
        return await self.work()

    def _close(self, transcript: Transcript) -> dict[str, Any]:
        if not (transcript.prompt and (first := self.session.page(self._start, 1))):
            return {}
        turn = self.session.turn(first[0].turn_id or "")
        self.notebook.reruns.note(self.session, turn)
        self.notebook.undo_history.settle(self.session.id, turn.id)
        if turn.status == "failed" or any(isinstance(event, Compacted) for event in turn.events):
            self.notebook.context.forget(self.session.id)  # The model may have lost what it was told.
        else:
            self.preamble.commit()
        record = self.seal(turn, transcript)
        return {"kaji": record.data} if record else {}
