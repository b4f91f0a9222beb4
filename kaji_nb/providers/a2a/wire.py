"""Requests as each interface spells them: JSON-RPC of A2A 1.0 and 0.3, and HTTP+JSON."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from kaji_nb.events.remote import Part
from kaji_nb.formats.a2a.frames import Message
from kaji_nb.providers.a2a.card import Interface
from kaji_nb.providers.a2a.site import Json

Method = Literal["SendMessage", "SendStreamingMessage", "GetTask", "CancelTask", "SubscribeToTask"]

_SPELLINGS: dict[Method, tuple[str, str]] = {
    "SendMessage": ("message/send", "message:send"),
    "SendStreamingMessage": ("message/stream", "message:stream"),
    "GetTask": ("tasks/get", "tasks/{}"),
    "CancelTask": ("tasks/cancel", "tasks/{}:cancel"),
    "SubscribeToTask": ("tasks/resubscribe", "tasks/{}:subscribe"),
}


@dataclass(frozen=True)
class Call:
    url: str
    body: Json | None
    headers: Json


def call(interface: Interface, method: Method, subject: Message | str) -> Call:
    """`subject` is the message to send, or the id of a task."""
    legacy_name, path = _SPELLINGS[method]
    is_legacy = interface.is_legacy
    params: Json = {"id": subject} if isinstance(subject, str) else {"message": _message(subject, is_legacy)}
    if method == "SendMessage" and isinstance(subject, Message):
        # Only a task whose id we know can be cancelled, so a new one is polled and not waited for.
        waits = bool(subject.task_id)
        params["configuration"] = {"blocking": waits} if is_legacy else {"returnImmediately": not waits}
    streams = method in ("SendStreamingMessage", "SubscribeToTask")
    headers = {
        "a2a-version": "0.3" if is_legacy else "1.0",
        "accept": "text/event-stream, application/json" if streams else "application/json",
    }
    if interface.is_rest:
        steps = [interface.url.rstrip("/"), quote(interface.tenant, safe="")]
        url = "/".join([*filter(None, steps), path.format(quote(params.pop("id", ""), safe=""))])
        return Call(url, None if method == "GetTask" else params, headers)
    if interface.tenant and not is_legacy:
        params["tenant"] = interface.tenant
    body = {"jsonrpc": "2.0", "id": 1, "method": legacy_name if is_legacy else method, "params": params}
    return Call(interface.url, body, headers)


def _message(message: Message, is_legacy: bool) -> Json:
    return _filled(
        kind="message" if is_legacy else None,
        messageId=message.message_id,
        contextId=message.context_id or None,
        taskId=message.task_id or None,
        role="user" if is_legacy else "ROLE_USER",
        parts=[_part(part, is_legacy) for part in message.parts],
    )


def _part(part: Part, is_legacy: bool) -> Json:
    if not is_legacy:
        return _filled(text=part.text, raw=part.raw, mediaType=part.media_type)
    if part.raw is None:
        return {"kind": "text", "text": part.text}
    return {"kind": "file", "file": _filled(bytes=part.raw, mimeType=part.media_type)}


def _filled(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
