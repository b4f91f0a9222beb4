"""The objects of A2A 1.0 and 0.3, read into one shape."""

import base64
import json
import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, get_args

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from kaji_nb.core.text import well_formed
from kaji_nb.events.canonical import MAX_SAFE_INTEGER, narrowed
from kaji_nb.events.remote import Part, State

MAX_DEPTH = 100


class Malformed(ValueError):
    """It claims to be an A2A object, and is none."""


class TooDeep(Malformed):
    pass


def storable(value: Any) -> Any:
    return narrowed(_tidied(value))


def _tidied(value: Any, depth: int = 0) -> Any:
    """Protobuf makes every number a float, so whole ones become integers again."""
    if depth > MAX_DEPTH:
        raise TooDeep(f"it nests more than {MAX_DEPTH} deep")
    match value:
        case dict():
            return {well_formed(k): _tidied(v, depth + 1) for k, v in value.items()}
        case str():
            return well_formed(value)
        case list():
            return [_tidied(item, depth + 1) for item in value]
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        case float() if value.is_integer() and abs(value) <= MAX_SAFE_INTEGER:
            return int(value)
    return value


def _part(value: Any) -> Any:
    if not isinstance(value, dict) or value.keys() == {"text"}:
        return value
    file = value["file"] if isinstance(value.get("file"), dict) else value

    def first(*names: str) -> Any:
        return next((file[name] for name in names if file.get(name) is not None), None)

    content = {
        "text": value.get("text"),
        **_data(value.get("data")),
        "raw": _base64(first("raw", "bytes", "fileWithBytes")),
        "url": first("url", "uri", "fileWithUri"),
    }
    if all(item is None for item in content.values()) and not content.keys() & value.keys():
        return _data(value or None)  # A kind of part that is new to us is shown as it came.
    labels = {
        "media_type": first("mediaType", "mimeType", "media_type", "mime_type") or None,
        "filename": first("filename", "name") or None,
    }
    return {name: item for name, item in (content | labels).items() if item is not None}


def _data(value: Any) -> dict[str, Any]:
    data = narrowed(value)
    return {"data": data, "exact_data": None if data == value else json.dumps(value, ensure_ascii=False)}


def _base64(text: Any) -> Any:
    """Protobuf also takes the URL-safe alphabet, and no padding."""
    if not isinstance(text, str):
        return text
    bare = "".join(text.split()).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        content = base64.b64decode(bare + "=" * (-len(bare) % 4), validate=True)
    except ValueError:
        raise ValueError("a file's bytes are not base64") from None
    return base64.b64encode(content).decode()


def _state(value: Any) -> str:
    name = str(value).lower().removeprefix("task_state_").replace("_", "-").replace("cancelled", "canceled")
    return name if name in get_args(State) else "unknown"


def _seconds(value: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        moment = datetime.fromisoformat(value)
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0)
    return 0


Parts = tuple[Annotated[Part, BeforeValidator(_part)], ...]


class _Object(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        if isinstance(value, dict) and None in value.values():
            return {k: v for k, v in value.items() if v is not None}
        return value


class _OfTask(_Object):
    task_id: str = ""
    context_id: str = ""


class Message(_OfTask):
    message_id: str = ""
    role: str = ""
    parts: Parts = Field((), validation_alias=AliasChoices("parts", "content"))

    @property
    def is_users(self) -> bool:
        return self.role.lower() in ("user", "role_user", "1")


class Status(_Object):
    state: Annotated[State, BeforeValidator(_state)] = "unknown"
    message: Message | None = None
    timestamp: Annotated[float, BeforeValidator(_seconds)] = 0


class Artifact(_Object):
    artifact_id: str = ""
    name: str = ""
    parts: Parts = ()

    @property
    def key(self) -> str:
        return self.artifact_id or self.name or "artifact"


class Task(_OfTask):
    task_id: str = Field(validation_alias="id")
    status: Status
    artifacts: tuple[Artifact, ...] = ()
    history: tuple[Message, ...] = ()


class StatusUpdate(_OfTask):
    status: Status


class ArtifactUpdate(_OfTask):
    artifact: Artifact
    append: bool = False


Frame = Message | Task | StatusUpdate | ArtifactUpdate

_KINDS: dict[str, type[Frame]] = {
    "task": Task,
    "message": Message,
    "statusupdate": StatusUpdate,
    "artifactupdate": ArtifactUpdate,
}


def frame(result: Any) -> Frame | None:
    """The frame in a result, whether wrapped (1.0), tagged (0.3) or bare. None if it is something else."""
    if not isinstance(result, dict):
        return None
    kind, body = _identify(result)
    try:
        return kind.model_validate(_tidied(body)) if kind else None
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        raise Malformed(f"{'.'.join(map(str, first['loc'])) or 'it'} is not valid: {reason}") from None


def _identify(result: dict[str, Any]) -> tuple[type[Frame] | None, Any]:
    if "kind" in result:
        return _KINDS.get(str(result["kind"]).replace("-", "")), result
    if isinstance(result.get("status"), dict):
        return Task if "id" in result else StatusUpdate, result
    if "artifact" in result:
        return ArtifactUpdate, result
    if "role" in result and "parts" in result:
        return Message, result
    for key, body in result.items():
        if isinstance(body, dict) and (kind := _KINDS.get(key.replace("_", "").lower())):
            return kind, body
    return None, None


def refusal(error: Any) -> tuple[int | None, str]:
    """The code of a JSON-RPC or REST error, and all of it on one line."""
    code, text = (error.get("code"), error.get("message")) if isinstance(error, dict) else (None, error)
    words = " ".join(
        re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", well_formed(str(text or "no reason given"))).split()
    )
    return (code, f"{words} ({code})") if type(code) is int else (None, words)
