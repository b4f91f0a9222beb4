"""What the scenarios inject: a clock, ids, a scripted provider and fixture tools."""

import asyncio
from collections import Counter
from dataclasses import asdict
from functools import partial

from kaji_nb.events import models
from kaji_nb.events.session import Session
from kaji_nb.providers.scripted import ScriptedProvider
from kaji_nb.runtime.loop import Runtime
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.runtime.sessions import Sessions
from kaji_nb.runtime.tools import Tool
from tests.parity import snapshot
from tests.parity.clock import until

SCHEMA = {"type": "object", "properties": {"value": {"type": "integer"}}, "additionalProperties": False}
_ID_FORMATS = {
    "event": "event-{:02}",
    "turn": "turn-{}",
    "request": "request-{}",
    "trace": "trace-{}",
    "tool_call": "call-generated-{}",
}


class ContractSession(Session):
    """Keeps only what the contract defines: none of our own events, and none of our metadata."""

    def append(self, draft, turn_id=None):
        if type(draft).__module__ != models.__name__:
            return draft
        metadata = {key: value for key, value in draft.metadata.items() if key == "catalog_name"}
        return super().append(draft.model_copy(update={"metadata": metadata}), turn_id)


def counting_sessions():
    counts = Counter()

    def ids(scope):
        counts[scope] += 1
        return _ID_FORMATS[scope].format(counts[scope])

    return Sessions(partial(ContractSession, clock=lambda: 1_700_000_000, ids=ids), ids)


async def forever():
    await asyncio.Event().wait()


class Stage(ScriptedProvider):
    """A runtime whose provider and tools keep a trace. `hold` runs before each response ends."""

    def __init__(self, *answers, hold=None):
        super().__init__(*answers)
        self.script = answers
        self.hold = hold
        self.trace = []
        self.recorded = {"provider_requests": [], "provider_responses": []}
        self.turns = []

    def set_up(self, *tools, **options):
        tools = {tool.name: tool for tool in tools}
        contract = {"summarises": False, "offers_denied_tools": True}
        self.runtime = Runtime(
            provider=self, tools=tools, sessions=counting_sessions(), **contract, **options
        )
        return self

    async def respond(self, request, reply):
        number = len(self.requests)
        parts = self.script[number]
        self.trace.append(f"provider:start:{number}")
        self.recorded["provider_requests"].append(snapshot.request(request))
        self.recorded["provider_responses"].append(
            {
                "content": "".join(part for part in parts if isinstance(part, str)),
                "tool_calls": [asdict(part) for part in parts if isinstance(part, ToolCall)],
            }
        )
        try:
            finish = await super().respond(request, reply)
            if self.hold:
                await self.hold()
            return finish
        finally:
            self.trace.append(f"provider:end:{number}")

    def tool(self, name="fixture_tool", body=None, risk="read", **options):
        label = name.removesuffix("_tool")

        async def function(**arguments):
            self.trace.append(f"tool:start:{label}")
            try:
                if body:
                    await body()
                return {"tool": name, "arguments": arguments}
            finally:
                self.trace.append(f"tool:end:{label}")

        return Tool(name, "fixture tool", SCHEMA, function, risk=risk, **options)

    def session(self, name):
        return self.runtime.sessions.open(name, self.runtime.limits)

    def start(self, prompt, session, **options):
        identity = {"principal": "parity-principal", "request_id": "request-fixed", "trace_id": "trace-fixed"}
        self.turns.append(
            asyncio.create_task(self.runtime.turn(prompt, session=session, **identity, **options))
        )
        return self.turns[-1]

    async def reaches(self, mark):
        await until(lambda: mark in self.trace)

    def snapshot(self, result, events):
        return snapshot.snapshot(result, events, operation_trace=self.trace, **self.recorded)

    async def finished(self, result=None):
        turns = await asyncio.gather(*self.turns)
        listed = [{"session_id": turn.session_id, "turn_id": turn.id, "text": turn.text} for turn in turns]
        return self.snapshot(result or {"turns": listed}, [event for turn in turns for event in turn.events])
