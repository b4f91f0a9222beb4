"""Calls to one agent: JSON-RPC of A2A 1.0 and 0.3, or HTTP+JSON, streamed if it takes that."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple
from urllib.parse import quote

from kaji_nb.events.remote import Part
from kaji_nb.formats.a2a import frames
from kaji_nb.providers.a2a.card import Interface
from kaji_nb.providers.a2a.server import AgentServer, failed, refused
from kaji_nb.providers.failures import Failure
from kaji_nb.providers.wire.base import present
from kaji_nb.providers.wire.reading import Json
from kaji_nb.runtime.provider import ProviderError

_NO_VERSION = r"-32009|-32601"
_NO_EXTENSION = r"-32008|EXTENSION_SUPPORT_REQUIRED"
_NOT_OFFERED = r"-32004|-32601|UNSUPPORTED_OPERATION"

Take = Callable[[frames.Frame], None]
Method = Literal["SendMessage", "SendStreamingMessage", "GetTask", "CancelTask", "SubscribeToTask"]

_SPELLINGS: dict[Method, tuple[str, str]] = {
    "SendMessage": ("message/send", "message:send"),
    "SendStreamingMessage": ("message/stream", "message:stream"),
    "GetTask": ("tasks/get", "tasks/{}"),
    "CancelTask": ("tasks/cancel", "tasks/{}:cancel"),
    "SubscribeToTask": ("tasks/resubscribe", "tasks/{}:subscribe"),
}


class AgentClient:
    """Remembers the version and the manner that an agent turns out to take."""

    def __init__(self, server: AgentServer, interface: Interface) -> None:
        self.interface = replace(interface, streams=interface.streams and server.settings.stream)
        self._server = server
        self._frames = 0

    async def send(self, message: frames.Message, take: Take) -> None:
        """Streamed, unless the agent refuses that."""
        if self.interface.streams:
            before = self._frames
            try:
                return await self.call("SendStreamingMessage", message, take)
            except Failure as failure:
                if self._frames > before or not failure.says(_NOT_OFFERED):
                    raise
                self.interface = replace(self.interface, streams=False)
        return await self.call("SendMessage", message, take)

    async def call(self, method: Method, subject: frames.Message | str, take: Take) -> None:
        """In 0.3, if the agent's first answer is that it does not know 1.0."""

        def receive(document: Json) -> None:
            if frame := _frame(document):
                self._frames += 1
                take(frame)

        try:
            await self._server.fetch(*spell(self.interface, method, subject), receive)
        except Failure as failure:
            is_modern = not (self.interface.is_legacy or self.interface.is_rest)
            if self._frames or not is_modern or not failure.says(_NO_VERSION):
                raise
            self.interface = replace(self.interface, is_legacy=True)
            await self.call(method, subject, take)

    def explain(self, failure: Failure) -> ProviderError:
        declared = "".join(
            v for k, v in self._server.settings.headers.items() if k.lower().endswith("a2a-extensions")
        )
        missing = [uri for uri in self.interface.extensions if uri not in declared]
        if missing and (failure.status == 400 or failure.says(_NO_EXTENSION)):
            header = {"A2A-Extensions": ", ".join(self.interface.extensions)}
            hint = f"If plain messages suit it, declare it in the setting `headers`: {header}."
            return failed("config", failure.describe(f"The agent requires the extension {missing[0]}"), hint)
        return self._server.explain(failure, self.interface.url, self.interface.sign_in)

    def how_to_sign_in(self) -> str:
        return self._server.how_to_sign_in(self.interface.url, self.interface.sign_in)


def _frame(document: Json) -> frames.Frame | None:
    if document.get("error") or document.get("type") == "error":
        raise refused(document)
    try:
        return frames.frame(document.get("result", document))
    except frames.TooDeep as error:
        raise Failure(str(error), problem="oversized") from None
    except frames.Malformed as error:
        raise Failure(str(error), problem="unreadable") from None


class Call(NamedTuple):
    url: str
    body: Json | None
    headers: Json


def spell(interface: Interface, method: Method, subject: frames.Message | str) -> Call:
    """`subject` is the message to send, or the id of a task."""
    legacy_name, path = _SPELLINGS[method]
    is_legacy = interface.is_legacy
    params: Json = {"id": subject} if isinstance(subject, str) else {"message": _message(subject, is_legacy)}
    if method == "SendMessage" and isinstance(subject, frames.Message):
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


def _message(message: frames.Message, is_legacy: bool) -> Json:
    fields = {
        "kind": "message" if is_legacy else None,
        "messageId": message.message_id,
        "contextId": message.context_id or None,
        "taskId": message.task_id or None,
        "role": "user" if is_legacy else "ROLE_USER",
    }
    return present(fields) | {"parts": [_part(part, is_legacy) for part in message.parts]}


def _part(part: Part, is_legacy: bool) -> Json:
    if not is_legacy:
        return present({"text": part.text, "raw": part.raw, "mediaType": part.media_type})
    if part.raw is None:
        return {"kind": "text", "text": part.text}
    return {"kind": "file", "file": present({"bytes": part.raw, "mimeType": part.media_type})}
