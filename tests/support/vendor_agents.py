"""An agent with a tool that remembers its calls, and ways to look at what a turn did."""

import asyncio
import json
import time

import pytest

import kaji_nb
from kaji_nb.runtime.provider import ProviderError

CHAT, RESPONSES, MESSAGES = "openai-chat:gpt-5.4-mini", "openai:gpt-5.4-mini", "anthropic:claude-sonnet-4-6"
each_format = pytest.mark.parametrize(
    "spec", [CHAT, RESPONSES, MESSAGES], ids=["chat", "responses", "messages"]
)


class Adder(kaji_nb.Agent):
    def __init__(self, spec, *, tools=(), **settings):
        self.ran = ran = []

        @kaji_nb.tool(risk="read")
        def add(a: int = 0, b: int = 0) -> int:
            """Add two numbers."""
            ran.append((a, b))
            return a + b

        super().__init__(spec, tools=[add, *tools], **settings)

    def switch(self, spec, **settings):
        """Another model for the same sessions."""
        self._runtime.provider = kaji_nb.Agent(spec, **settings)._runtime.provider

    def stopped_at(self, type, prompt="hi"):
        """A turn that is cancelled once it logs an event of this type."""
        cancellation, log = kaji_nb.Cancellation(), self.session().subscribe()

        async def watch():
            while (await anext(log)).type != type:
                pass
            cancellation.cancel()

        async def both():
            return await asyncio.gather(self.turn(prompt, cancellation=cancellation), watch())

        return asyncio.run(both())[0]

    def fails(self, prompt="hi", **options):
        with pytest.raises(ProviderError) as caught:
            self.run(prompt, **options)
        assert "\n" not in str(caught.value)
        return caught.value


def events(turn, type):
    return [event for event in turn.events if event.type == type]


def notices(turn):
    return " ".join(event.text for event in events(turn, "agent.notice"))


def thinking(turn):
    return "".join(event.thinking or "" for event in events(turn, "agent.response.ended"))


def history(request):
    return request.get("messages") or request["input"]


def sent(vendor):
    """The last request as text."""
    return json.dumps(vendor.requests[-1], ensure_ascii=False)


def chunk(reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
