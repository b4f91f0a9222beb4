"""The one gate of a turn: every event is masked here, before it is logged and so sent, saved or shown.

What runs, is bound or is written never comes from the log, and so never holds a mask.
"""

from typing import Any, TypeVar

from kaji_nb.core.errors import KajiError
from kaji_nb.core.keys import MASK, holds_secret, map_strings
from kaji_nb.core.secrets import ANY_MASK, Secrets
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.session import Session

E = TypeVar("E", bound=models.Event)

COPIED_MASK = (
    "The call has a mask, which stands for a secret. Edit only around the secret, or have code take it from "
    'its variable or file. For the text of the mask itself, use code: "[" + "redacted]".'
)

_RESULTS = (ext.ContextAttached, ext.Compacted, models.CallCompleted, models.CallFailed)


class Gate:
    """Masks a turn's events, with the secrets of the environment, the kernel and the turn itself."""

    def __init__(self, session: Session, turn_id: str) -> None:
        self._session = session
        self._turn_id = turn_id
        self._is_replay = False
        self._secrets = Secrets()
        self._calls: dict[str, Secrets] = {}

    def open_call(self, call_id: str, subject: str) -> Secrets:
        """What masks this call's output. `subject` has the names that the call uses."""
        self._calls[call_id] = secrets = self._secrets.refresh(patient=False).about(subject)
        return secrets

    def masked(self, event: E) -> E:
        """Streams and results come masked, since that must be done before they are cut."""
        if event.fragment:
            return event
        changes: dict[str, Any] = {}
        secrets = self._calls.get(getattr(event, "tool_call_id", ""), self._secrets)
        match event:
            case models.UserMessage() if not event.parent:
                self._is_replay = bool(event.notes.replayed)
                if holds_secret(event.content):
                    Secrets.in_use = True
                    changes["metadata"] = event.metadata | {"masked": True}
            case models.MessageCompleted() if not event.parent:
                changes["content"] = self._answer(event.content)
            case models.CallCompleted() if secrets is self._secrets:  # A remote agent's, or a recorded one.
                changes["result"] = secrets.mask_json(event.result)
            case models.CallRequested() | models.ApprovalRequested():
                changes["tool_args"] = secrets.name_all(event.tool_args)
            case models.TurnExhausted():
                changes["pending_tool_calls"] = secrets.name_all(event.pending_tool_calls)
            case ext.OutputDisplayed():
                changes["data"] = masked_bundle(event.data, secrets)
            case ext.EffectsObserved():
                changes["changes"] = tuple(map(secrets.mask_known, event.changes))
            case models.CallFailed():
                changes["error"] = models.brief(secrets.mask(event.error))
        if isinstance(event, models.ToolEvent) and event.metadata:
            changes["metadata"] = {key: _note(key, note, secrets) for key, note in event.metadata.items()}
        changes = {name: value for name, value in changes.items() if value != getattr(event, name)}
        return event.model_copy(update=changes) if changes else event

    def admitted(self, arguments: dict[str, Any], may_hold_mask: bool) -> dict[str, Any]:
        """What a call runs with. A record's masks are filled in, and one that a model copied is refused."""
        if not (masks := list(ANY_MASK.finditer(str(arguments)))):
            return arguments
        if self._is_replay:
            try:
                return self._secrets.refresh().fill(arguments)
            except KeyError as error:
                raise _refusal(_missing(error), "Define it, or ask again with --live.") from None
        if any(mask[1] is not None for mask in masks) or (not may_hold_mask and self.refuses_masks):
            raise _refusal("Nothing ran", COPIED_MASK)
        return arguments

    @property
    def refuses_masks(self) -> bool:
        """The model has been shown a mask. One that the user has since typed is text that they want."""
        shown = False
        for event in self._session.events if Secrets.in_use and not self._is_replay else ():
            if isinstance(event, models.UserMessage) and MASK in event.content:
                shown = event.notes.masked
            elif isinstance(event, _RESULTS):
                shown = shown or MASK in str(event)
        return shown

    def _answer(self, text: str) -> str:
        """The log gets the masked text, and the turn the exact one for its value."""
        turn, secrets = self._session.turn(self._turn_id), self._secrets
        if self._is_replay and ANY_MASK.search(text):
            try:
                turn._exact = secrets.refresh().fill(text)
            except KeyError as error:
                turn._unfilled = f"{_missing(error)}. Define it, or ask again with --live."
            return text
        if holds_secret(text):
            secrets.learn_environment()
        turn._exact, turn._unfilled = text, ""
        return secrets.name_all(ANY_MASK.sub(MASK, text))  # A model must not have a replay fetch a secret.


def _refusal(message: str, hint: str) -> KajiError:
    return KajiError("INVALID_TOOL_ARGUMENTS", message, hint=hint, outcome="not_started")


def _missing(error: KeyError) -> str:
    return f"The record needs the secret {error.args[0] or 'that it masks'}, which is not set here"


def masked_bundle(bundle: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
    def masked(kind: str, data: Any) -> Any:
        if kind in ext.IMAGE_TYPES:
            return data
        is_text = isinstance(data, str) and not kind.startswith("image/")
        return secrets.mask(data) if is_text else map_strings(secrets.mask_known, data)

    return {kind: masked(kind, data) for kind, data in bundle.items()}


def _note(key: str, note: Any, secrets: Secrets) -> Any:
    if key in ("feedback", "detail") and isinstance(note, str):
        return secrets.mask(note, code=key == "detail")
    return secrets.name_all(note) if key in ("arguments", "approval", "exact_arguments") else note
