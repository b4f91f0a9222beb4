import asyncio
import threading
import uuid
from datetime import datetime
from functools import partial

import pandas as pd
import pytest

import kaji_nb
from kaji_nb import Cancellation, Decision, KajiError, SQLiteLedger, ToolContext, ToolError, tool
from kaji_nb.runtime.action import Action
from kaji_nb.runtime.ledger import MemoryLedger
from kaji_nb.runtime.loop import Runtime
from kaji_nb.testing import RecordingApprover, ScriptedProvider
from tests.parity.clock import advance, idle, manual_time, until
from tests.runtime.kit import as_tool, forever


class Shop:
    def __init__(self, ledger):
        self.effects = []
        self.approver = RecordingApprover(Decision.approve(by="audit"))
        self.options = {"principal": "sales", "key": "k", "approve": self.approver, "ledger": ledger}

        @tool(risk="external_effect")
        def refund(amount: int, context: ToolContext):
            if amount < 0:
                raise ToolError("A refund is positive")
            self.effects.append((context.principal, context.idempotency_key, amount))
            return {"share": 100 // amount}

        self.refund = refund

    def execute(self, amount=5, **options):
        return kaji_nb.execute(self.refund, {"amount": amount}, **self.options | options)

    def start(self, tool, **options):
        return asyncio.ensure_future(kaji_nb.execute_async(tool, {}, **self.options | options))


@pytest.fixture(params=["memory", "sqlite"])
def shop(request, tmp_path):
    return Shop(MemoryLedger() if request.param == "memory" else SQLiteLedger(tmp_path / "ledger.db"))


def test_a_repeat_asks_nothing_and_runs_nothing(shop):
    first = shop.execute()
    assert (first.status, first.error, first.repeated) == ("succeeded", None, False)
    first.result.clear()
    again = shop.execute()
    assert (again.status, again.result, again.repeated) == ("succeeded", {"share": 20}, True)
    assert (shop.effects, len(shop.approver.calls)) == ([("sales", "k", 5)], 1)
    assert again.evidence == first.evidence
    assert (again.evidence.tool, again.evidence.approved_by, len(again.evidence.fingerprint)) == (
        "refund",
        "audit",
        64,
    )
    assert [event.type for event in first.events] == [
        *("session.created", "tool.call.requested", "tool.approval.requested", "tool.approval.approved"),
        *("tool.call.started", "tool.call.finished", "tool.call.completed", "agent.turn.ended"),
    ]


@pytest.mark.parametrize(
    ("amount", "options", "status", "says"),
    [
        (5, {"authorize": lambda who, arguments: False}, "denied", "returned False"),
        (5, {"authorize": lambda who, arguments: 1}, "denied", "other than a bool"),
        (5, {"authorize": lambda who, arguments: None}, "denied", "other than a bool"),
        (5, {"authorize": lambda who, arguments: arguments["nope"]}, "denied", "KeyError"),
        (5, {"approve": None}, "rejected", "No approval handler"),
        (5, {"approve": lambda call: Decision.reject("Too much")}, "rejected", "Too much"),
        (5, {"approve": lambda call: "yes"}, "rejected", "no valid decision"),
        (5, {"approve": lambda call: 1 / 0}, "rejected", "ZeroDivisionError"),
        (-1, {}, "failed", "A refund is positive"),
        (0, {}, "unknown", "ZeroDivisionError"),
    ],
)
def test_every_outcome_is_recorded_and_repeated(shop, amount, options, status, says):
    first, again = shop.execute(amount, **options), shop.execute(amount)
    assert (first.status, again.status, again.repeated) == (status, status, True)
    assert says in str(first.error)
    assert (str(again.error), again.evidence) == (str(first.error), first.evidence)
    assert len(shop.effects) == (status == "unknown")


def test_the_real_exception_is_the_cause(shop):
    assert isinstance(shop.execute(0).error.__cause__, ZeroDivisionError)


def test_an_edit_is_authorised_again_and_is_in_the_evidence(shop):
    async def small(who, arguments):
        return who == "sales" and arguments["amount"] < 10

    def edit(amount):
        return shop.execute(
            key=str(amount), authorize=small, approve=lambda _: Decision.approve({"amount": amount})
        )

    assert edit(50).status == "denied"
    assert edit(2).evidence.edited_arguments == {"amount": 2}
    assert shop.effects == [("sales", "2", 2)]


def test_a_key_is_for_one_tool_principal_and_arguments(shop):
    shop.execute()
    other_tool = kaji_nb.execute(as_tool(dict), {"amount": 5}, **shop.options)
    for clash in (shop.execute(6), shop.execute(principal="audit"), other_tool):
        assert (clash.status, clash.error.code) == ("failed", "IDEMPOTENCY_CONFLICT")
    assert (shop.execute().status, len(shop.effects)) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"principal": " "}, "MISSING_TOOL_IDENTITY"),
        ({"key": 7}, "MISSING_TOOL_IDENTITY"),
        ({"amount": "five"}, "INVALID_TOOL_ARGUMENTS"),
        ({"amount": float("nan")}, "INVALID_DURABLE_VALUE"),
        ({"timeout": 0}, "INVALID_USAGE"),
        ({"authorize": True}, "INVALID_USAGE"),
        ({"approve": True}, "INVALID_USAGE"),
        ({"ledger": "ledger.db"}, "INVALID_USAGE"),
    ],
)
def test_bad_input_raises_and_claims_nothing(shop, options, code):
    with pytest.raises(KajiError) as caught:
        shop.execute(**options)
    assert (caught.value.code, shop.execute().repeated) == (code, False)


def test_a_request_that_is_already_cancelled_claims_nothing(shop):
    (stop := Cancellation()).cancel()
    cancelled = shop.execute(cancellation=stop)
    assert (cancelled.status, cancelled.evidence.execution_id, cancelled.evidence.fingerprint) == (
        "cancelled",
        "",
        "",
    )
    assert shop.execute().status == "succeeded"


@pytest.mark.parametrize("how", ["timeout", "cancellation", "task"])
@pytest.mark.parametrize(
    ("stage", "status"), [("authorize", "cancelled"), ("approve", "cancelled"), ("run", "unknown")]
)
@manual_time
async def test_however_it_is_stopped_the_claim_is_settled(shop, how, stage, status):
    async def wait(*_):
        await forever()

    stop, act = Cancellation(), as_tool(wait, risk="write")
    first = shop.start(act, timeout=1, cancellation=stop, **({} if stage == "run" else {stage: wait}))
    await idle()
    {"timeout": partial(advance, 1), "cancellation": stop.cancel, "task": first.cancel}[how]()
    await asyncio.wait([first])
    again = await shop.start(act)
    assert (again.status, again.repeated) == (status, True)
    assert again.error.code == ("TOOL_TIMEOUT" if how == "timeout" else "TOOL_CANCELLED")
    assert first.cancelled() if how == "task" else first.result().status == status


@manual_time
async def test_a_timeout_stops_waiting_for_a_blocking_tool(shop):
    entered, release = threading.Event(), threading.Event()
    running = shop.start(as_tool(lambda: entered.set() or release.wait(10)), timeout=1)
    await until(entered.is_set)
    advance(1)
    assert (await running).status == "unknown"
    release.set()


@manual_time
async def test_duplicates_wait_for_the_owner_and_one_that_gives_up_knows_nothing(shop):
    gate, runs = asyncio.Event(), []

    async def act():
        runs.append(await gate.wait())
        return "once"

    owner, patient, hasty = (shop.start(as_tool(act), timeout=timeout) for timeout in (None, None, 1))
    await idle()
    advance(1)
    assert (await hasty).status == "unknown"
    gate.set()
    await owner
    advance(1)
    assert ((await patient).result, runs) == ("once", [True])


def test_a_failing_claim_raises_and_a_failing_record_is_unknown():
    class Broken(MemoryLedger):
        def settle(self, key, settlement):
            raise OSError("disk full")

    shop = Shop(ledger := Broken())
    unrecorded = shop.execute()
    assert (unrecorded.status, unrecorded.result) == ("unknown", {"share": 20})
    assert "disk full" in str(unrecorded.error)
    ledger.claim = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        shop.execute(key="other")
    assert len(shop.effects) == 1


def test_the_default_ledger_spans_calls_and_it_works_inside_a_running_loop():
    shop, key = Shop(None), uuid.uuid4().hex

    async def cell():
        return shop.execute(key=key)

    assert [asyncio.run(cell()).repeated, shop.execute(key=key).repeated] == [False, True]


@manual_time
async def test_a_model_is_not_shown_executions_in_its_session():
    runtime = Runtime(provider=(provider := ScriptedProvider("one", "two")))
    await runtime.turn("first", session="s", principal="sales")
    await Action(as_tool(dict), {}, "sales", "k", ledger=MemoryLedger()).run(*runtime.sessions)
    await runtime.turn("second", session="s", principal="sales")
    sent = provider.requests[-1].messages
    assert [(m.content, m.tool_calls) for m in sent] == [("first", []), ("one", []), ("second", [])]


def test_arguments_may_come_straight_from_a_frame():
    @tool(risk="read")
    def remind(order: int, due: datetime, urgent: bool):
        return f"{order!r} {due:%d %b} {urgent!r}"

    row = pd.DataFrame(
        {"order": [17], "due": pd.to_datetime(["2026-03-01"], utc=True), "urgent": [True]}
    ).loc[0]
    done = kaji_nb.execute(remind, dict(row), principal="sales", key="k", ledger=MemoryLedger())
    assert done.result == "17 01 Mar True"
