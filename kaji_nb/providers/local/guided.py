"""A small model writes better code in a fenced block than in JSON, so its calls are written and read so.

A grammar decides whether a response is code, words, or either.
"""

import json
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from kaji_nb.events.extensions import Usage
from kaji_nb.events.models import Event
from kaji_nb.providers.local.copies import on_copies, statements_of, tables_to_spare
from kaji_nb.providers.local.grammar import CODE, EITHER, WORDS, grammar
from kaji_nb.runtime.guidance import PYTHON, mended, split_hint
from kaji_nb.runtime.provider import Finish, Message, ProviderError, Reply, Request

TRIES = 3
"""Blocks of code in a row, after which the model must answer."""
RETRY_TEMPERATURE = 0.5

_OPEN, _CLOSE = "```python\n", "\n```"
_FRAMES = re.compile(r'^Traceback \(most.*\n|^  File "<.*\n|^  File .*\n(?:    .*\n)*', re.MULTILINE)
_FAILED_LINE = re.compile(r'^  File "<.*>", line (\d+), in <module>', re.MULTILINE)
_SILENT = re.compile(r"\(no output\)|(?:\s*(?:<Figure .*>|<Axes.*>|Text\(.*\)|\[<matplotlib.*\]))+\s*")
_REPORT = "It worked. Say only what you did."
"""It sees no pictures, and would make up what one shows."""
_ANSWER = "Now answer, with each value that was asked for, as this output has it."
_MENDED = "kaji mended that code as the hint says, without the model."
_ADMIT = "Say in one sentence that it was not done, and why."

Send = Callable[[Request, dict[str, Any], Reply], Awaitable[Finish]]
"""Takes more fields for the request's body."""


@dataclass(frozen=True)
class Guide:
    """A request whose one tool takes Python."""

    request: Request
    tool: str
    parameter: str

    @classmethod
    def of(cls, request: Request) -> Self | None:
        if len(request.tools) != 1:
            return None
        match list(request.tools[0].parameters.get("properties", {}).items()):
            case [(name, dict(schema))] if PYTHON.items() <= schema.items():
                return cls(request, request.tools[0].name, name)
        return None

    def rewritten(self) -> tuple[Request, dict[str, Any]]:
        """The request without tools, and the fields that hold its response to a form."""
        request = replace(self.request, messages=list(self._messages()), tools=())
        if request.answer_now and request.output_schema:
            return request, {}
        return replace(request, output_schema=None), {"grammar": grammar(self._form())}

    async def respond(self, send: Send, reply: Reply) -> Finish:
        request, fields = self.rewritten()
        if not fields:
            return await send(request, fields, reply)
        tried = [self._code(m) for m in _latest_steps(self.request.messages) if m.tool_calls]
        if tried and self._form() == CODE:
            return await self._try_again(send, reply, request, tried)
        finish = await send(request, fields, reader := _Reader(self, reply))
        reader.close()
        return finish

    async def _try_again(self, send: Send, reply: Reply, request: Request, tried: list[str]) -> Finish:
        output, hint = split_hint(self.request.messages[-1].content)
        left = tried[-1] if self.spared else _not_yet_run(tried[-1], output, hint)
        if (code := on_copies(mended(left, hint), self.spared)) not in (left, *tried):
            reply.notice(_MENDED)
            reply.call(0, name=self.tool, arguments=json.dumps({self.parameter: code}))
            return Finish(usage=Usage(input=0, output=0))
        fields = {"grammar": grammar(CODE), "temperature": RETRY_TEMPERATURE, "seed": len(tried)}
        finish = await send(request, fields, reader := _Reader(self, reply, tried))
        if reader.close():
            return finish
        request = replace(request, messages=list(self._messages(gives_up=True)))  # It has nothing new to try.
        admission = await send(request, {"grammar": grammar(WORDS)}, reader := _Reader(self, reply))
        reader.close()
        return _total(admission, finish)

    @cached_property
    def spared(self) -> dict[str, str]:
        """An answer that was sent back has a second message, without the variables."""
        prompts = [message.content for message in self.request.messages if message.role == "user"]
        return tables_to_spare(next((each for each in prompts[:-3:-1] if "</notebook>" in each), ""))

    def _form(self) -> str:
        steps = _latest_steps(self.request.messages)
        if not steps:
            return CODE if self.request.call_now else EITHER
        return CODE if _tries_again(steps) else WORDS

    def _messages(self, gives_up: bool = False) -> Iterator[Message]:
        """A result reads the same in every later request, so that the server can keep what it has read."""
        messages = self.request.messages
        for end, message in enumerate(messages, 1):
            if message.role == "tool":
                output, hint = split_hint(message.content)
                output = _FRAMES.sub("", output) if message.is_error else output
                if _tries_again(_latest_steps(messages[:end])) and not (gives_up and end == len(messages)):
                    order = f"{hint} Write all the code again, corrected."
                else:
                    order = _ADMIT if message.is_error else _REPORT if _SILENT.fullmatch(output) else _ANSWER
                yield Message("user", f"Output:\n{output.rstrip()}\n\n{order}")
            elif message.tool_calls:
                yield Message("assistant", f"{message.content}{_OPEN}{self._code(message)}{_CLOSE}")
            else:
                yield message

    def _code(self, message: Message) -> str:
        """Another model may have called other tools earlier in the session."""
        calls = message.tool_calls
        return "\n".join(str(c.arguments.get(self.parameter, f"{c.name}(**{c.arguments})")) for c in calls)


def _latest_steps(messages: Sequence[Message]) -> Sequence[Message]:
    """All that follows the last prompt."""
    start = max((at for at, message in enumerate(messages) if message.role == "user"), default=-1)
    return messages[start + 1 :]


def _tries_again(steps: Sequence[Message]) -> bool:
    return bool(split_hint(steps[-1].content)[1]) and sum(step.role == "tool" for step in steps) < TRIES


def _not_yet_run(code: str, output: str, hint: str) -> str:
    """A change that was made before the failure must not be made twice."""
    pairs = enumerate(zip(code.split("\n"), mended(code, hint).split("\n"), strict=False), 1)
    found = _FAILED_LINE.search(output)
    failed = int(found[1]) if found else next((line for line, (old, new) in pairs if old != new), 1)
    starts = (each.lineno for each in statements_of(code.encode().split(b"\n")))
    return code.split("\n", max((line for line in starts if line <= failed), default=1) - 1)[-1]


def _total(last: Finish, earlier: Finish) -> Finish:
    counts = [finish.usage for finish in (earlier, last) if finish.usage]
    sums = {kind: sum(getattr(usage, kind) for usage in counts) for kind in Usage.model_fields}
    return replace(last, usage=Usage(**sums)) if counts else last


class _Reader:
    """A `Reply` that passes words on as text, and a block as a call, unless it is one that was `tried`."""

    def __init__(self, guide: Guide, reply: Reply, tried: Sequence[str] = ()) -> None:
        self._guide, self._reply, self._tried = guide, reply, tried
        self._text = ""
        self._said = self._coded = 0

    def text(self, piece: str) -> None:
        self._text += piece
        words, opened, code = self._text.partition(_OPEN)
        self._say(words if opened else _before_start_of(_OPEN, words))
        code = _before_start_of(_CLOSE, code.partition(_CLOSE)[0]).rstrip()
        code = on_copies(code, self._guide.spared, is_whole=False) if self._guide.spared else code
        if not any(old.startswith(code) for old in self._tried):
            self._call(code)

    def close(self) -> bool:
        """Whether it has passed anything on."""
        words, opened, code = self._text.partition(_OPEN)
        self._say(words)
        code = on_copies(code.partition(_CLOSE)[0].rstrip(), self._guide.spared)
        if opened and code and code not in self._tried:
            self._call(code)
            self._reply.call(0, arguments='"}')
        return bool(self._said or self._coded)

    def _say(self, words: str) -> None:
        self._reply.text(words[self._said :])
        self._said = len(words)

    def _call(self, code: str) -> None:
        if new := json.dumps(code[self._coded :], ensure_ascii=False)[1:-1]:
            start = "" if self._coded else f'{{{json.dumps(self._guide.parameter)}: "'
            self._reply.call(0, name=self._guide.tool, arguments=start + new)
            self._coded = len(code)

    def thinking(self, piece: str) -> None:
        self._reply.thinking(piece)

    def call(self, index: int, *, id: str = "", name: str = "", arguments: str = "") -> None:
        """The server was told of no tools."""

    def retry(self, attempt: int, delay: float, error: ProviderError) -> None:
        self._text, self._said, self._coded = "", 0, 0
        self._reply.retry(attempt, delay, error)

    def notice(self, text: str) -> None:
        self._reply.notice(text)

    def log(self, event: Event) -> None:
        self._reply.log(event)


def _before_start_of(mark: str, text: str) -> str:
    """`text` without an end that may turn out to be `mark`."""
    return next((text[:-n] for n in range(len(mark), 0, -1) if text.endswith(mark[:n])), text)
