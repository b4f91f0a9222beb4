"""The scenarios about one part: schemas, replay, the ledger and tool packs."""

from functools import partial
from typing import get_type_hints

import rfc8785

from kaji_nb import Agent, Cancellation, Limits, Policy
from kaji_nb.core.errors import KajiError
from kaji_nb.events.parsing import parse_event
from kaji_nb.events.session import Session
from kaji_nb.integrations.pack import Integration
from kaji_nb.runtime.history import History
from kaji_nb.runtime.ledger import CallLedger
from kaji_nb.runtime.pipeline import Pipeline
from kaji_nb.runtime.portal import SharedSemaphore
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.runtime.sessions import Sessions
from kaji_nb.runtime.tools import Tool, ToolError, ToolRegistry
from kaji_nb.testing import ScriptedProvider
from tests.parity.snapshot import cases, declaration_error, message, pick, snapshot
from tests.runtime.kit import of_type

REJECTIONS = {rfc8785.IntegerDomainError: "integer_outside_i_json_safe_range"}
"""The original's name for each cause."""


async def schema(case):
    """A model calls the tool with the case's arguments, unless its schema is refused when it is declared."""
    ran = []
    try:
        tool = Tool("fixture_tool", "fixture tool", case["schema"], lambda **_: ran.append(1), risk="read")
    except KajiError as error:
        return snapshot({"fixture": case["fixture"], "accepted": False, "error": declaration_error(error)})
    turn = await Agent(
        ScriptedProvider(ToolCall("call", tool.name, case["arguments"]), "done"), tools=[tool]
    ).turn("go")
    result = {"fixture": case["fixture"], "accepted": bool(ran)}
    for failed in of_type(turn, "tool.call.failed"):
        named = {"code": failed.error_code, "message": failed.error, "path": failed.error_path}
        result["error"] = named | pick(failed, "retryable", "outcome")
    return snapshot(result)


def log(label, drafts):
    """A stored log, as a reader would get it from JSON."""
    envelope = {"version": "1.0", "timestamp": 1_700_000_000, "session_id": f"session-{label}"}
    return [
        parse_event({**envelope, "id": f"{label}-event-{number}", "sequence": number, **draft})
        for number, draft in enumerate(drafts, 1)
    ]


def state(events):
    """The messages are the model's history, and the approvals are rows of the session's table of calls."""
    history, session = History(events), Session(events[0].session_id)
    for event in events:
        session.restore(event)
    asked = {event.tool_call_id for event in of_type(session, "tool.approval.requested")}
    approvals = {"pending": [], "approved": [], "rejected": []}
    for row in session.to_frame("tool_calls", library="polars").sort("turn_id", "id", "name").to_dicts():
        if row["id"] in asked:
            call = {"turn_id": row["turn_id"], "tool_call_id": row["id"], "tool_name": row["name"]}
            code = {"error_code": row["error_code"]} if row["approval"] == "rejected" else {}
            approvals[row["approval"] or "pending"].append(call | code)
    return {
        "session_id": history.session_id,
        "is_active": of_type(session, "session.created", "session.closed")[-1].type == "session.created",
        "messages": [message(each) for each in history.messages],
        **{f"{status}_approvals": calls for status, calls in approvals.items()},
    }


async def approvals_and_failures():
    ok = {"turn_id": "turn-replay", "tool_name": "lookup", "tool_call_id": "call-ok"}
    failed = {"turn_id": "turn-replay", "tool_name": "write", "tool_call_id": "call-failed"}
    timeout = {**failed, "error_code": "APPROVAL_TIMEOUT"}
    failure = {"error": "Tool approval timed out", "retryable": True, "outcome": "not_started"}
    events = log(
        "replay",
        [
            {"type": "session.created"},
            {"type": "agent.reasoning.started", "turn_id": "turn-replay"},
            {"type": "tool.call.requested", **ok, "tool_args": {"q": "café"}},
            {"type": "tool.approval.requested", **ok, "tool_args": {"q": "café"}, "risk": "write"},
            {"type": "tool.approval.approved", **ok},
            {"type": "tool.call.completed", **ok, "result": {"z": 1, "a": [2]}},
            {"type": "tool.call.requested", **failed, "tool_args": {"value": 3}},
            {"type": "tool.approval.requested", **failed, "tool_args": {"value": 3}, "risk": "write"},
            {"type": "tool.approval.rejected", **timeout, "reason": "Fixture timed out"},
            {"type": "tool.call.failed", **timeout, **failure},
        ],
    )
    return snapshot({"event_count": len(events)}, events, replay=state(events))


async def json_result(value):
    call = {"turn_id": "turn-json", "tool_name": "fixture", "tool_call_id": "call-json"}
    drafts = [
        {"type": "session.created"},
        {"type": "tool.call.requested", **call, "tool_args": {}},
        {"type": "tool.call.completed", **call, "result": value},
    ]
    try:
        events = log("json", drafts)
    except KajiError as error:
        if (error.code, error.path) != ("EVENT_SCHEMA_INCOMPATIBLE", "/result"):
            raise
        return snapshot({"event_count": len(drafts), "rejection": REJECTIONS[type(error.__cause__)]})
    replayed = state(events)
    result = {"event_count": len(events), "tool_content": replayed["messages"][-1]["content"]}
    return snapshot(result, events, replay=replayed)


class WatchedLedger(CallLedger):
    def __init__(self):
        super().__init__()
        self.kinds = []

    def claim(self, *claimed):
        claim = super().claim(*claimed)
        self.kinds.append(claim.kind)
        return claim


async def idempotency(error=None):
    """The same call twice. The loop would rename the second, so both go straight to the pipeline."""
    ledger, sessions, handled = WatchedLedger(), Sessions(), []

    def handler():
        handled.append(True)
        if error:
            raise error
        return {"ok": True}

    tools = {"integration": Tool("integration", "fixture tool", {"type": "object"}, handler, risk="read")}
    for _ in range(2):
        scope = sessions.new_scope("idempotency-session", "parity-principal", Limits(), Cancellation(), None)
        pipeline = Pipeline(scope, tools, Policy(), None, SharedSemaphore(1), ledger)
        (ending,) = await pipeline.run([ToolCall("call", "integration", {})])
    if ending.type == "tool.call.failed":
        outcome = {"failure": pick(ending, "error_code", "retryable", "outcome")}
    else:
        outcome = {"result": ending.result}
    return snapshot({"claim_kinds": ledger.kinds, "handler_count": len(handled), **outcome})


def refused(retryable):
    return partial(
        idempotency, ToolError("fixture failure", code="INTEGRATION_API_ERROR", retryable=retryable)
    )


def integration_surface():
    full = Tool("full", "Sets all", {"type": "object"}, dict, risk="read", parallel_safe=True, timeout=1)
    pack = Integration(
        "sample", [full, Tool("minimal", "Sets little", {"type": "object"}, dict, risk="read")]
    )
    pack.register(registry := ToolRegistry())
    return {
        "namespace": pack.namespace,
        "registerAccepts": get_type_hints(pack.register)["registry"].__name__,
        "registeredCatalogNames": [tool.catalog_name for tool in registry.values()],
        "tools": [
            {
                "declaredName": name,
                "catalogName": tool.catalog_name,
                "risk": tool.risk,
                "parallelSafe": tool.parallel_safe,
                "timeoutMs": tool.spec().get("timeout_ms"),
                "specKeys": sorted(tool.spec()),
            }
            for name, tool in pack.tools.items()
        ],
    }


def scenarios():
    return {
        **{name: partial(schema, case) for name, case in cases("schema").items()},
        "replay-approval-and-failures": approvals_and_failures,
        **{name: partial(json_result, case["value"]) for name, case in cases("json").items()},
        "idempotency-permanent-failed": refused(retryable=False),
        "idempotency-transient-failed": refused(retryable=True),
        "idempotency-unknown": partial(idempotency, RuntimeError("fixture failure")),
        "idempotency-completed": idempotency,
    }
