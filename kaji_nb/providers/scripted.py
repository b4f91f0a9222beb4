"""A provider that plays a script, for tests."""

import inspect
import json
from collections.abc import Iterator
from itertools import repeat

from pydantic_core import PydanticSerializationError, to_json

from kaji_nb.core.errors import usage
from kaji_nb.runtime.provider import Finish, ModelInfo, ProviderError, Reply, Request, Setup, ToolCall


class ScriptedProvider:
    """Gives one answer for each request.

    An answer is text, a call, a list of both, an exception to raise, a value to send as JSON, or a function
    of the request that returns one of these. A lone function answers every request.
    """

    info = ModelInfo("scripted", "scripted", note="These answers are scripted. No model wrote them.")

    def __init__(self, *answers: object) -> None:
        script: list[object] = [a if callable(a) or isinstance(a, Exception) else _parts(a) for a in answers]
        is_endless = len(script) == 1 and callable(script[0])
        self._answers: Iterator[object] = repeat(script[0]) if is_endless else iter(script)
        self.requests: list[Request] = []

    async def prepare(self, setup: Setup) -> None:
        pass

    async def respond(self, request: Request, reply: Reply) -> Finish:
        self.requests.append(request)
        answer = next(self._answers, None)
        if answer is None:
            raise ProviderError("config", f"The script has no answer for request {len(self.requests)}")
        if callable(answer) and inspect.isawaitable(answer := answer(request)):
            answer = await answer
        if isinstance(answer, Exception):
            raise answer
        for index, part in enumerate(_parts(answer)):
            if isinstance(part, str):
                reply.text(part)
            else:
                reply.call(index, id=part.id, name=part.name, arguments=json.dumps(part.arguments))
        return Finish()


def _parts(answer: object) -> list[str | ToolCall]:
    parts = list(answer) if isinstance(answer, list | tuple | Iterator) else None
    if isinstance(answer, str | ToolCall):
        return [answer]
    if parts is not None and all(isinstance(part, str | ToolCall) for part in parts):
        return parts
    try:
        return [to_json(answer if parts is None else parts, by_alias=True).decode()]
    except PydanticSerializationError:
        hint = "Give text, a call, a function of the request, or a value that JSON can hold."
        raise usage(f"A script cannot answer with {answer!r:.100}", hint) from None
