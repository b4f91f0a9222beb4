"""The scenarios that run whole turns."""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack
from functools import partial

from kaji_nb.core.errors import KajiError
from kaji_nb.events.models import ApprovalApproved
from kaji_nb.runtime.approval import Decision, Policy
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.limits import Limits
from kaji_nb.runtime.provider import Finish, ToolCall
from kaji_nb.testing import RecordingApprover
from tests.parity.clock import advance, idle
from tests.parity.snapshot import declaration_error, pick, snapshot
from tests.parity.stage import Stage, forever

CALL = [ToolCall("call-1", "fixture_tool", {"value": 1})]


async def text(suffix, exchanges):
    stage = Stage(*([answer] for answer in exchanges.values())).set_up()
    for prompt in exchanges:
        await stage.start(prompt, f"session-{suffix}")
    return await stage.finished()


def one_call(then="handled", body=None, risk="read", **options):
    stage = Stage(CALL, [then])
    return stage.set_up(stage.tool(body=body, risk=risk), **options)


async def plain_call(suffix, prompt, **options):
    stage = one_call(**options)
    stage.start(prompt, f"session-{suffix}")
    return await stage.finished()


async def two_tools(suffix, parallel_safe, release_order):
    gates = {"first": asyncio.Event(), "second": asyncio.Event()}
    stage = Stage([ToolCall(f"call-{name}", f"{name}_tool", {}) for name in gates], ["tools done"])
    stage.set_up(
        *(stage.tool(f"{name}_tool", gates[name].wait, parallel_safe=parallel_safe) for name in gates)
    )
    stage.start("run both", f"session-{suffix}")
    for name in release_order:
        await idle()
        gates[name].set()
        await stage.reaches(f"tool:end:{name}")
    return await stage.finished()


async def exhaustion():
    stage = Stage(CALL, [ToolCall("call-2", "fixture_tool", {"value": 2})])
    stage.set_up(stage.tool(), limits=Limits(max_steps=2)).start("keep calling", "session-exhausted")
    return await stage.finished()


async def missing_risk():
    try:
        Stage().tool(risk=None)
    except KajiError as error:
        return snapshot({"error": declaration_error(error)})
    return snapshot({})


class ApprovesInTheJournal:
    event_backed = True

    async def request(self, call, context):
        asked = context.request()
        answer = ApprovalApproved(tool_name=call.name, tool_call_id=call.id)
        return context.observe(context.session.append(answer, asked.turn_id))


async def fail():
    raise RuntimeError("fixture failure")


async def interrupted_call(suffix, prompt, started):
    """A call that really waits, for a slot or in its body, until its time runs out or it is cancelled."""
    stage, cancellation = one_call(body=forever, limits=Limits(parallel_tools_overall=1)), Cancellation()
    limits = stage.runtime.limits
    async with AsyncExitStack() as elsewhere:
        if not started:
            await elsewhere.enter_async_context(stage.runtime.pool)
        stage.start(prompt, f"session-{suffix}", cancellation=cancellation)
        await idle()
        if prompt == "cancel":
            cancellation.call("call-1").cancel()
        else:
            advance(limits.tool_timeout)
        return await stage.finished()


async def deadline(name, chunks=(), lease_held=False, cancel=False):
    stage, cancellation = Stage(chunks, hold=forever).set_up(limits=Limits(turn_timeout=1)), Cancellation()
    conversation = stage.session(f"session-{name}")
    async with AsyncExitStack() as elsewhere:
        if lease_held:
            await elsewhere.enter_async_context(conversation.lease)
        stage.start("cancel" if cancel else "timeout", conversation.session.id, cancellation=cancellation)
        await idle()
        if cancel:
            cancellation.cancel()
        advance(1)
        try:
            return await stage.finished()
        except KajiError as error:
            result = {"error": pick(error, "code", "phase", "retryable", "outcome")}
            return stage.snapshot(result, conversation.session.events)


class Gated(Stage):
    """Answers a prompt once it is released."""

    def __init__(self):
        super().__init__()
        self.gates = defaultdict(asyncio.Event)
        self.active = self.max_active = 0

    async def respond(self, request, reply):
        prompt = request.messages[-1].content
        self.trace.append(f"provider:start:{prompt}")
        self.active += 1
        self.max_active = max(self.max_active, self.active)
        await self.gates[prompt].wait()
        self.active -= 1
        self.trace.append(f"provider:end:{prompt}")
        reply.text(f"reply:{prompt}")
        return Finish()


async def concurrency(sessions):
    stage = Gated().set_up()
    for prompt, session in sessions.items():
        stage.start(prompt, session)
        await idle()
    result = {"active_before_release": stage.active, "texts": []}
    for prompt, turn in zip(sessions, stage.turns, strict=True):
        stage.gates[prompt].set()
        result["texts"].append((await turn).text)
    return await stage.finished({**result, "max_active": stage.max_active})


def approval(suffix, approver):
    return partial(plain_call, f"approval-{suffix}", "write", risk="write", approver=approver)


def turn_deadline(name, **options):
    return {name: partial(deadline, name, **options)}


def scenarios():
    return {
        "text-one-turn": partial(text, "text", {"hello": "hello back"}),
        "text-multi-turn": partial(text, "multi", {"first": "first reply", "second": "second reply"}),
        "one-tool": partial(plain_call, "tool", "use echo", then="tool done"),
        "parallel-tools-reverse": partial(two_tools, "parallel", True, ["second", "first"]),
        "sequential-tools": partial(two_tools, "sequential", False, ["first", "second"]),
        "max-iteration-exhaustion": exhaustion,
        "policy-deny": partial(plain_call, "deny", "denied", policy=Policy(denied=["fixture_tool"])),
        "missing-risk": missing_risk,
        "approval-reject": approval("reject", RecordingApprover(Decision.reject("Fixture rejected"))),
        "approval-timeout": approval("timeout", RecordingApprover(Decision("timeout", "Fixture timed out"))),
        "approval-unavailable": approval("unavailable", None),
        "approval-external-recorded": approval("external", ApprovesInTheJournal()),
        "executor-error": partial(plain_call, "error", "fail", body=fail),
        "queue-timeout": partial(interrupted_call, "queue-timeout", "timeout", started=False),
        "started-timeout": partial(interrupted_call, "started-timeout", "timeout", started=True),
        "cancellation-before-start": partial(interrupted_call, "cancel-before", "cancel", started=False),
        "cancellation-after-start": partial(interrupted_call, "cancel-after", "cancel", started=True),
        **turn_deadline("turn-queue-timeout", lease_held=True),
        **turn_deadline("turn-provider-open-timeout"),
        **turn_deadline("turn-provider-stream-timeout", chunks=["partial"]),
        **turn_deadline("turn-cancellation-deadline-tie", cancel=True),
        "same-session-serialization": partial(concurrency, {"first": "same", "second": "same"}),
        "cross-session-overlap": partial(concurrency, {"left": "left", "right": "right"}),
    }
