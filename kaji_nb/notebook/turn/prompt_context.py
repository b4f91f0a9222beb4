"""All that goes to the model beside the prompt."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.secrets import may_be_masked
from kaji_nb.core.text import cut_middle
from kaji_nb.events.extensions import ContextAttached, Notice
from kaji_nb.events.models import Event
from kaji_nb.formats.records import Record, digest
from kaji_nb.notebook.config.prompts import FULL, SMALL, Profile
from kaji_nb.notebook.context.activity import Failure
from kaji_nb.notebook.context.attachments import attach_file, attach_variable
from kaji_nb.notebook.context.conversation import said
from kaji_nb.notebook.context.gather import Told, gather
from kaji_nb.notebook.context.outline import Outline
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.turn.options import LAST_ERROR
from kaji_nb.notebook.turn.setup import TurnSetup
from kaji_nb.notebook.values.namespace import find_secrets
from kaji_nb.notebook.values.text import inert
from kaji_nb.replay.noise import steady
from kaji_nb.replay.runtime import RecordedModel
from kaji_nb.runtime.provider import Message

MAX_CONTEXT = 11_500
_WRITE_A_CELL = ContextAttached(
    text="Reply with a sentence or two, then the whole code of one new notebook cell in one ```python block. "
    "Nothing runs now: the user will run the cell.",
    summary="a request for a cell",
    trailing=True,
)
_WRITE_CELLS = (
    "Do this work in the notebook's cells, with insert_cell, edit_cell, delete_cell and run_cell. Write "
    "short code cells that each do one thing and show their result, with Markdown cells for headings and "
    "findings. Read a cell before you edit it, and mend a failing one in place. The notebook must run from "
    "top to bottom in a new kernel. run_python is only for looking: its variables, imports and files are "
    "taken back before any cell runs. Then answer in a sentence or two."
)


@dataclass(frozen=True)
class Attachment:
    name: str
    event: ContextAttached
    guarded: bool = False
    """It holds values from the kernel, and `Kaji.share` says to ask first."""
    stand_in: ContextAttached | None = None
    """What may be sent unasked."""
    is_verbatim: bool = True
    """Any release would have sent the same text, so even a record of the first kind can be compared."""


class PromptContext:
    """The attachments of a prompt, and what is new in the kernel."""

    def __init__(self, setup: TurnSetup) -> None:
        self.setup, options = setup, setup.options
        self._limit = _limit(setup.profile)
        self.told: Told | None = None
        """What the model knows once it has been sent this."""
        self.attachments: list[Attachment] = []
        self.notices: list[Notice] = []
        self._activity = setup.kernel.activity
        self._activity.forget(setup.kernel.cells.deleted)
        if not setup.shares_values:  # Before the model's code runs, so that its part can be told apart.
            self._activity.provenance.review(said(self._messages()))
        makers = [(self._variable, name) for name in options.variables] + [
            (self._file, f) for f in options.files
        ]
        for make, name in [*makers, *([(self._failure, LAST_ERROR)] if options.fix else [])]:
            try:
                self.attachments.append(make(name))
            except KajiError:
                if not isinstance(
                    setup.provider, RecordedModel
                ):  # A replay goes on without one that is gone.
                    raise

    async def gather(
        self,
        runner: ForegroundRunner,
        left_standing: Sequence[str],
        withheld: Sequence[Attachment],
    ) -> list[ContextAttached]:
        if runner.cancellation.requested:
            return []
        told = self.setup.session.told()
        return await runner.main.run(partial(self.events, told, left_standing, withheld))

    def events(
        self,
        told: Told,
        left_standing: Sequence[str],
        withheld: Sequence[Attachment],
    ) -> list[ContextAttached]:
        """It looks at the user's objects, so it belongs on the main thread."""
        setup, kernel, info = self.setup, self.setup.kernel, self.setup.provider.info
        events = [each.stand_in if each in withheld else each.event for each in self.attachments]
        if setup.options.cell:
            events.append(_WRITE_A_CELL)
        if (writer := setup.writer) and not info.small:
            failed = f" The cell that failed is {writer.failed.id}." if writer.failed else ""
            events.append(
                ContextAttached(text=_WRITE_CELLS + failed, summary="a request for cells", trailing=True)
            )
        self.told = told
        if setup.describes_kernel and setup.settings["share"] != "none":
            outline = self._outline()
            news, self.told = gather(
                kernel.shell,
                kernel.activity,
                told,
                setup.options.prompt,
                share=setup.settings["share"],
                limit=min(MAX_CONTEXT, self._limit),
                markdown=outline.markdown_above() if outline else (),
                outline=outline,
                brief=info.small,
                messages=() if told.marks and setup.shares_values else self._messages(),
                without_failure=setup.options.fix,
            )
            events += [self._earlier_run(left_standing), news]
        return [event for event in events if event]

    def changed_attachments(self, record: Record) -> list[str]:
        """A sentence for each that is not as it was recorded."""
        then, now = _by_name(record.turn.events), _by_name(each.event for each in self.attachments)
        if record.notes.observed < 2:
            then = {
                n: d for n, d in then.items() if all(a.is_verbatim for a in self.attachments if a.name == n)
            }
        return [
            f"The attachment {name} {'has changed' if name in now else 'is gone'}"
            for name in record.key.attachments
            if name in then and name != LAST_ERROR and not _is_same(then[name], now.get(name))
        ]

    def _outline(self) -> Outline | None:
        """A replay does without, and leaves the news to the next turn that asks a model."""
        setup, kernel = self.setup, self.setup.kernel
        is_wanted = setup.shares_values and not (setup.record or setup.provider.info.small)
        is_wanted = is_wanted and not setup.document.is_history  # The context has those cells anyway.
        withheld = self._activity.withheld(with_failure=setup.options.fix) | {
            step.cell_id
            for session in (kernel.sessions.values() if is_wanted else ())
            for step in session.steps
            if any(setup.stays_here(session.log.turn(id)) for id in step.turn_ids + step.undone_ids)
        }
        return (
            Outline(kernel.shell, setup.document, kernel.cells.last_sources, withheld) if is_wanted else None
        )

    def _messages(self) -> list[Message]:
        kernel = self.setup.kernel
        return kernel.logs.open(self.setup.session.log.id, kernel.limits()).history().messages

    def _earlier_run(self, left_standing: Sequence[str]) -> ContextAttached | None:
        names = left_standing[:30]
        if not self.setup.shares_values:  # A variable or a file may be named after a value.
            may_name, known = self._activity.provenance.may_name, self.setup.kernel.shell.user_ns
            names = [n for n in names if (bare := n.strip("`")) in known and may_name(bare)]
            names = (
                names if names and self.setup.settings["share"] == "schema" else ["some variables or files"]
            )
        text = (
            "<notebook>\nThis cell has run before. That turn is no longer in this conversation, but what "
            f"it did to these could not be taken back: {inert(', '.join(names))}\n</notebook>"
        )
        return ContextAttached(text=text, summary="what this cell did before") if left_standing else None

    def _variable(self, name: str) -> Attachment:
        shell, guarded = self.setup.kernel.shell, not self.setup.shares_values
        event = attach_variable(shell, name, limit=self._limit)
        stand_in = None
        if guarded:
            stand_in = attach_variable(shell, name, limit=self._limit, provenance=self._activity.provenance)
        # A figure's bytes differ from one machine to the next.
        return Attachment(
            name,
            _named(self.setup.kernel, name, event, pictures=False),
            guarded,
            stand_in,
            not may_be_masked(event.text),
        )

    def _file(self, path: str) -> Attachment:
        file = attach_file(path, limit=self._limit, encoding=self.setup.options.encoding)
        if file.guess:
            text = (
                f"{path} is not UTF-8, and was read as {file.guess}. If that is wrong, name its --encoding."
            )
            self.notices.append(Notice(text=text))
        return Attachment(
            path, _named(self.setup.kernel, path, file.event, pictures=True), is_verbatim=file.is_verbatim
        )

    def _failure(self, name: str) -> Attachment:
        event = _last_error(self.setup.kernel, self._limit)
        if not (event or self.setup.record) and (cell := self.setup.document.failed()):
            secrets = find_secrets(self.setup.kernel.shell)
            event = _about(
                self.setup.kernel,
                Failure(secrets.mask(cell.source, code=True), secrets.mask(cell.error)),
                self._limit,
            )
        if not event:
            raise usage("No cell has failed since kaji-nb was loaded", "Run the cell again, then %kaji_fix.")
        return Attachment(name, event, guarded=not self.setup.shares_values)


def failure_has_changed(kernel: KernelState, record: Record) -> bool:
    """A cell has just failed, and not as the one that this `%kaji_fix` was about."""
    error = _last_error(kernel, _limit(SMALL if record.notes.small else FULL))
    if error is None or kernel.shell.last_execution_succeeded:
        return False
    if record.notes.observed < 2 and may_be_masked(error.text):
        return False
    then = _by_name(record.turn.events).get(LAST_ERROR)
    return then is not None and not _is_same(then, error)


def _limit(profile: Profile) -> int:
    return min(profile.history_characters // 4, 100_000)


def _last_error(kernel: KernelState, limit: int) -> ContextAttached | None:
    return _about(kernel, failure, limit) if (failure := kernel.activity.last_failure()) else None


def _about(kernel: KernelState, failure: Failure, limit: int) -> ContextAttached:
    source, error = (inert(cut_middle(text, limit // 2)) for text in (failure.source, failure.traceback))
    text = f"<notebook>\nThis cell failed:\n```python\n{source}\n```\n{error}\n</notebook>"
    event = ContextAttached(text=text, summary="the last error, with its cell")
    return _named(kernel, LAST_ERROR, event, pictures=False)


def _by_name(events: Iterable[Event]) -> dict[str, ContextAttached]:
    return {str(event.metadata.get("name")): event for event in events if isinstance(event, ContextAttached)}


def _is_same(then: ContextAttached, now: ContextAttached | None) -> bool:
    """A record has only the start of a short text's digest, and the whole under its author's key."""
    if now is None or not digest(now).startswith(digest(then)):
        return False
    theirs, ours = then.metadata.get("keyed"), now.metadata["keyed"]
    return not (isinstance(theirs, list) and theirs[:1] == ours[:1]) or theirs == ours


def _named(kernel: KernelState, name: str, event: ContextAttached, pictures: bool) -> ContextAttached:
    """With the digest by which a replay tells whether it has changed."""
    lasting = ContextAttached(text=steady(event.text), images=event.images if pictures else ())
    keyed = [kernel.tapes.signer.keyed(text.encode())[:24] for text in ("whose key", digest(lasting))]
    return event.model_copy(update={"metadata": {"name": name, "sha256": digest(lasting), "keyed": keyed}})
