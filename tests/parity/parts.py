"""The scenarios that test one part alone: schemas, replay, the ledger and tool packs."""

from functools import partial
from typing import get_type_hints

from kaji_nb.core.errors import KajiError
from kaji_nb.events.parsing import parse_event
from kaji_nb.integrations.pack import Integration
from kaji_nb.runtime.history import replay
from kaji_nb.runtime.ledger import CallLedger, Settlement, call_key, fingerprint
from kaji_nb.runtime.registry import ToolRegistry
from kaji_nb.runtime.tools import Tool, ToolError
from tests.parity.snapshot import cases, declaration_error, message, pick, snapshot


async def schema(case):
    try:
        Tool("fixture_tool", "fixture tool", case["schema"], dict, risk="read").validate(case["arguments"])
    except KajiError as error:
        return snapshot({"fixture": case["fixture"], "accepted": False, "error": declaration_error(error)})
    return snapshot({"fixture": case["fixture"], "accepted": True})


def log(label, drafts):
    """A stored log, as a reader would get it from JSON."""
    envelope = {"version": "1.0", "timestamp": 1_700_000_000, "session_id": f"session-{label}"}
    return [
        parse_event({**envelope, "id": f"{label}-event-{number}", "sequence": number, **draft})
        for number, draft in enumerate(drafts, 1)
    ]


def state(history):
    def approvals(status):
        return [
            dict(zip(("turn_id", "tool_call_id", "tool_name"), key, strict=True))
            | ({"error_code": history.rejection_codes[key]} if key in history.rejection_codes else {})
            for key in sorted(history.approvals)
            if history.approvals[key] == status
        ]

    return {
        **pick(history, "session_id", "is_active"),
        "messages": [message(each) for each in history.messages],
        **{f"{status}_approvals": approvals(status) for status in ("pending", "approved", "rejected")},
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
    return snapshot({"event_count": len(events)}, events, replay=state(replay(events)))


async def json_result(value):
    call = {"turn_id": "turn-json", "tool_name": "fixture", "tool_call_id": "call-json"}
    *events, completed = log(
        "json",
        [
            {"type": "session.created"},
            {"type": "tool.call.requested", **call, "tool_args": {}},
            {"type": "tool.call.completed", **call, "result": None},
        ],
    )
    events.append(completed.model_copy(update={"result": value}))  # Unchecked, so that replay has to judge.
    try:
        history = replay(events)
    except KajiError as error:
        if (error.code, error.path) != ("EVENT_SCHEMA_INCOMPATIBLE", "/result"):
            raise
        return snapshot({"event_count": len(events), "rejection": "integer_outside_i_json_safe_range"})
    result = {"event_count": len(events), "tool_content": history.messages[-1].content}
    return snapshot(result, events, replay=state(history))


async def idempotency(settlement):
    ledger, key = CallLedger(), call_key("idempotency-session", "call")
    claim = partial(ledger.claim, key, fingerprint("integration", {}, "parity-principal"), "call")
    first = claim()
    ledger.settle(key, settlement)
    kinds = [first.kind, claim().kind]
    settled = await first.settlement()
    if settled.error:
        outcome = {"failure": pick(settled, "error_code", "retryable", "outcome")}
    else:
        outcome = {"result": settled.result}
    return snapshot({"claim_kinds": kinds, "handler_count": kinds.count("owner"), **outcome})


def failure(**details):
    return partial(idempotency, Settlement.failure(ToolError("fixture failure", **details)))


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
        "idempotency-permanent-failed": failure(code="INTEGRATION_API_ERROR", retryable=False),
        "idempotency-transient-failed": failure(code="INTEGRATION_API_ERROR"),
        "idempotency-unknown": failure(retryable=False, outcome="unknown"),
        "idempotency-completed": partial(idempotency, Settlement(result={"ok": True})),
    }
