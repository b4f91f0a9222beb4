"""All that goes to the model beside the prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import cut_middle
from kaji_nb.events.extensions import ContextAttached
from kaji_nb.formats.records import digest
from kaji_nb.notebook.context.attachments import attach_file, attach_variable
from kaji_nb.notebook.context.gather import Gathered
from kaji_nb.notebook.turn.options import LAST_ERROR, TurnOptions
from kaji_nb.notebook.turn.setup import TurnSetup
from kaji_nb.notebook.values.text import inert
from kaji_nb.replay.noise import steady

MAX_CONTEXT = 11_500
_WRITE_A_CELL = ContextAttached(
    text="Reply with a sentence or two, then the whole code of one new notebook cell in one ```python block. "
    "Nothing runs now: the user will run the cell.",
    summary="a request for a cell",
    trailing=True,
)


@dataclass(frozen=True)
class Attachment:
    name: str
    event: ContextAttached
    guarded: bool = False
    """It holds values from the kernel, and `Kaji.share` says to ask first."""
    stand_in: ContextAttached | None = None
    """What may be sent unasked."""


class PromptContext:
    def __init__(self, plan: TurnSetup, wish: TurnOptions, *, replaying: bool) -> None:
        """A replay goes on without an attachment that is gone."""
        self._plan, self._wish = plan, wish
        self._limit = min(plan.profile.history_characters // 4, 100_000)
        self._session = plan.notebook.session(wish.session)
        self._changes = plan.notebook.reruns.changes()
        self._gathered: Gathered | None = None
        self.attachments: list[Attachment] = []
        makers = [(self._variable, name) for name in wish.variables] + [(self._file, f) for f in wish.files]
        for make, name in [*makers, *([(self._failure, LAST_ERROR)] if wish.fix else [])]:
            try:
                self.attachments.append(make(name))
            except KajiError:
                if not replaying:
                    raise

    @property
    def wants_markdown(self) -> bool:
        info = self._plan.provider.info
        return self._plan.shares_values and not (info.small or info.is_agent)

    def events(self, markdown: Sequence[str], released: Sequence[Attachment]) -> list[ContextAttached]:
        """It looks at the user's objects, so it belongs on the main thread."""
        plan, info = self._plan, self._plan.provider.info
        events = [a.stand_in if a.guarded and a not in released else a.event for a in self.attachments]
        if self._wish.cell:
            events.append(_WRITE_A_CELL)
        if not info.is_agent and plan.settings["share"] != "none":
            self._gathered = plan.notebook.context.gather(
                plan.settings["session"],
                self._wish.prompt,
                share=plan.settings["share"],
                limit=min(MAX_CONTEXT, self._limit),
                markdown=markdown,
                brief=info.small,
                without=plan.notebook.reruns.replaced(self._session),
            )
            events += [self._earlier_run(), self._gathered.event]
        return [event for event in events if event]

    def commit(self) -> None:
        """The model has it, so the next turn need only tell what is new."""
        if self._gathered:
            self._gathered.commit(self._session.turns[-1].id)

    def _earlier_run(self) -> ContextAttached | None:
        # A new column may be named after a value.
        changes = f": {inert('; '.join(self._changes))}" if self._plan.shares_values else "."
        text = (
            "<notebook>\nThis cell has run before. That turn is no longer in this conversation, "
            f"but what it did still stands{changes}\n</notebook>"
        )
        return ContextAttached(text=text, summary="what this cell did before") if self._changes else None

    def _variable(self, name: str) -> Attachment:
        shell, guarded = self._plan.notebook.shell, not self._plan.shares_values
        event = attach_variable(shell, name, limit=self._limit)
        stand_in = attach_variable(shell, name, limit=self._limit, values=False) if guarded else None
        # A figure's bytes differ from one machine to the next.
        return Attachment(name, _named(name, event, pictures=False), guarded, stand_in)

    def _file(self, path: str) -> Attachment:
        return Attachment(path, _named(path, attach_file(path, limit=self._limit), pictures=True))

    def _failure(self, name: str) -> Attachment:
        failure = self._plan.notebook.activity.last_failure()
        if failure is None:
            raise usage("No cell has failed since kaji-nb was loaded", "Run the cell again, then %kaji_fix.")
        source, error = (
            inert(cut_middle(text, self._limit // 2)) for text in (failure.source, failure.traceback)
        )
        text = f"<notebook>\nThis cell failed:\n```python\n{source}\n```\n{error}\n</notebook>"
        event = _named(
            name, ContextAttached(text=text, summary="the last error, with its cell"), pictures=False
        )
        return Attachment(name, event, guarded=not self._plan.shares_values)


def _named(name: str, event: ContextAttached, pictures: bool) -> ContextAttached:
    """With the digest by which a replay tells whether it has changed."""
    lasting = ContextAttached(text=steady(event.text), images=event.images if pictures else ())
    return event.model_copy(update={"metadata": {"name": name, "sha256": digest(lasting)}})
