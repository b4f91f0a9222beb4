"""From JSON back to typed events."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from kaji_nb.core.errors import KajiError
from kaji_nb.events import extensions, models, remote
from kaji_nb.events.canonical import canonical
from kaji_nb.events.models import Event, ToolEvent, TurnFailed

EVENT_TYPES: dict[str, type[Event]] = {
    model.model_fields["type"].default: model
    for module in (models, extensions, remote)
    for model in vars(module).values()
    if isinstance(model, type) and issubclass(model, Event) and not model.model_fields["type"].is_required()
}


def envelope(model: type[Event]) -> list[str]:
    """The fields that a draft may lack, but a stored event may not."""
    in_turn = issubclass(model, ToolEvent | TurnFailed)
    return ["id", "type", "version", "timestamp", "session_id", *(["turn_id"] if in_turn else [])]


def parse_event(data: Mapping[str, Any]) -> Event:
    if not isinstance(data, Mapping):
        raise _incompatible("/", "It is not a JSON object")
    model = EVENT_TYPES.get(str(data.get("type")), extensions.UnknownEvent)
    for name in envelope(model):
        if data.get(name) is None:
            raise _incompatible(f"/{name}", "Field required")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise _incompatible("/" + "/".join(map(str, first["loc"])), first["msg"]) from None
    except KajiError as error:
        name = next(name for name, value in data.items() if not _is_durable(value))
        raise _incompatible(f"/{name}", error.message) from error.__cause__


def _is_durable(value: object) -> bool:
    try:
        canonical(value)
    except KajiError:
        return False
    return True


def _incompatible(path: str, reason: str) -> KajiError:
    return KajiError("EVENT_SCHEMA_INCOMPATIBLE", f"The event is not valid at {path}: {reason}", path=path)
