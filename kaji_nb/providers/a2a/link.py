"""Calls to one agent, in the version and the manner that it turns out to take."""

import re
from collections.abc import Callable
from dataclasses import replace

from kaji_nb.formats.a2a import frames
from kaji_nb.providers.a2a import wire
from kaji_nb.providers.a2a.card import Interface
from kaji_nb.providers.a2a.site import Json, Site, refused
from kaji_nb.providers.failures import Failure
from kaji_nb.runtime.provider import ProviderError

_NO_VERSION = r"-32009|-32601"
_NOT_OFFERED = r"-32004|-32601|UNSUPPORTED_OPERATION"

Take = Callable[[frames.Frame], None]


class Link:
    def __init__(self, site: Site, interface: Interface) -> None:
        self.interface = replace(interface, streams=interface.streams and site.settings.stream)
        self._site = site
        self._frames = 0

    async def send(self, message: frames.Message, take: Take) -> None:
        """Streamed, unless the agent refuses that."""
        if self.interface.streams:
            before = self._frames
            try:
                return await self.call("SendStreamingMessage", message, take)
            except Failure as failure:
                if self._frames > before or not says(failure, _NOT_OFFERED):
                    raise
                self.interface = replace(self.interface, streams=False)
        return await self.call("SendMessage", message, take)

    async def call(self, method: wire.Method, subject: frames.Message | str, take: Take) -> None:
        """In 0.3, if the agent's first answer is that it does not know 1.0."""

        def receive(document: Json) -> None:
            if frame := _frame(document):
                self._frames += 1
                take(frame)

        call = wire.call(self.interface, method, subject)
        try:
            await self._site.fetch(call.url, call.body, call.headers, receive)
        except Failure as failure:
            is_modern = not (self.interface.is_legacy or self.interface.is_rest)
            if self._frames or not is_modern or not says(failure, _NO_VERSION):
                raise
            self.interface = replace(self.interface, is_legacy=True)
            await self.call(method, subject, take)

    def explain(self, failure: Failure) -> ProviderError:
        return self._site.explain(failure, self.interface.url, self.interface.sign_in)

    def how_to_sign_in(self) -> str:
        return self._site.how_to_sign_in(self.interface.url, self.interface.sign_in)


def says(failure: Failure, pattern: str) -> bool:
    return re.search(pattern, failure.wording) is not None


def _frame(document: Json) -> frames.Frame | None:
    if document.get("error") or document.get("type") == "error":
        raise refused(document)
    try:
        return frames.frame(document.get("result", document))
    except frames.Malformed as error:
        raise Failure(str(error), problem="unreadable") from None
