import asyncio

import pytest

from kaji_nb import KajiError, ToolError
from kaji_nb.runtime.ledger import CallLedger, Settlement, fingerprint
from tests.parity.clock import idle, manual_time

DONE = Settlement(result=1)
FAILED = Settlement.failure(ToolError("no"))
UNKNOWN = Settlement.failure(ToolError("lost", outcome="unknown"))


def kind(ledger, key):
    return ledger.claim(key, "print", "id").kind


def filled(ledger, **settlements):
    for key, settlement in settlements.items():
        assert kind(ledger, key) == "owner"
        if settlement:
            ledger.settle(key, settlement)
    return ledger


def test_only_a_known_failure_frees_its_key():
    ledger = filled(CallLedger(), a=None, b=DONE, c=UNKNOWN, d=FAILED)
    assert [kind(ledger, key) for key in "abcd"] == ["waiter", "completed", "unknown", "owner"]


def test_a_fingerprint_ignores_key_order_and_a_mismatch_conflicts():
    ledger = CallLedger()
    ledger.claim("k", fingerprint("t", {"a": 1, "b": 2}, "p"), "id")
    assert ledger.claim("k", fingerprint("t", {"b": 2, "a": 1}, "p"), "other").execution_id == "id"
    with pytest.raises(KajiError) as caught:
        ledger.claim("k", fingerprint("t", {"a": 1}, "p"), "id")
    assert caught.value.code == "IDEMPOTENCY_CONFLICT"


@manual_time
async def test_waiters_share_even_a_failure_and_one_may_leave():
    ledger = filled(CallLedger(), k=None)
    leaves, stays = (asyncio.ensure_future(ledger.claim("k", "print", "id").settlement()) for _ in range(2))
    await idle()
    leaves.cancel()
    await idle()
    ledger.settle("k", FAILED)
    assert await stays == FAILED


def test_only_completed_entries_expire():
    now = [0]
    ledger = filled(CallLedger(lifetime=10, clock=lambda: now[0]), a=None, b=DONE, c=UNKNOWN)
    now[0] = 9
    assert kind(ledger, "b") == "completed"
    now[0] = 10
    assert [kind(ledger, key) for key in "abc"] == ["waiter", "owner", "unknown"]


def test_the_least_recently_used_completed_entry_makes_room_and_no_other_does():
    ledger = filled(CallLedger(capacity=3), a=DONE, b=DONE, c=UNKNOWN)
    assert [kind(ledger, key) for key in "adab"] == ["completed", "owner", "completed", "owner"]
    with pytest.raises(KajiError) as caught:
        kind(ledger, "e")
    assert (caught.value.code, caught.value.retryable) == ("IDEMPOTENCY_CAPACITY_EXCEEDED", True)
