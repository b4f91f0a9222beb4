"""A provider that plays a script, for tests."""

import json
from collections.abc import Iterable

from kaji_nb.runtime.provider import Finish, ModelInfo, ProviderError, Reply, Request, Setup, ToolCall

Answer = str | ToolCall | Iterable[str | ToolCall] | Exception


class ScriptedProvider:
    """Gives one answer for each request: text, a call, a list of both, or an exception to raise."""

    info = ModelInfo("scripted", "scripted", note="These answers are scripted. No model wrote them.")

    def __init__(self, *answers: Answer) -> None:
        self._answers = iter(answers)
        self.requests: list[Request] = []

    async def prepare(self, setup: Setup) -> None:
        pass

    async def respond(self, request: Request, reply: Reply) -> Finish:
        self.requests.append(request)
        answer = next(self._answers, None)
        if answer is None:
            raise ProviderError("config", f"The script has no answer for request {len(self.requests)}")
        if isinstance(answer, Exception):
            raise answer
        for index, part in enumerate([answer] if isinstance(answer, str | ToolCall) else answer):
            if isinstance(part, str):
                reply.text(part)
            else:
                reply.call(index, id=part.id, name=part.name, arguments=json.dumps(part.arguments))
        return Finish()
