"""Small parts that the runtime's tests share."""

import asyncio
from functools import partial

from kaji_nb import Agent, Cancellation, Tool
from kaji_nb.providers.scripted import ScriptedProvider
from kaji_nb.runtime import portal
from kaji_nb.runtime.provider import Finish
from kaji_nb.testing import call

TERMINAL = ("tool.call.completed", "tool.call.failed")


def as_tool(function, name="act", risk="read", **options):
    return Tool(name, "A test tool.", {"type": "object"}, function, risk=risk, **options)


async def forever():
    await asyncio.Event().wait()


def of_type(source, *types):
    return [event for event in source.events if event.type in types]


def endings(turn):
    """For each call: its error code and outcome, or None if it completed."""
    return [
        (event.error_code, event.outcome) if event.type == "tool.call.failed" else None
        for event in of_type(turn, *TERMINAL)
    ]


def calling(tool, arguments=None, **options):
    """An agent that calls `tool` once and then says "done", and its provider."""
    provider = ScriptedProvider(call(tool.name, **arguments or {}), "done")
    return Agent(provider, tools=[tool], **options), provider


def told(provider):
    """The last thing that the model was sent."""
    return provider.requests[-1].messages[-1].content


class Speaking(ScriptedProvider):
    """Each step is an async function of the `Reply`."""

    async def respond(self, request, reply):
        self.requests.append(request)
        return await next(self._answers)(reply) or Finish()


def ask(runtime, prompt="go", **options):
    """One turn of a bare `Runtime`."""
    return portal.run(partial(runtime.turn, prompt, session="s", principal="user", **options), Cancellation())
