"""Undo with an interrupt, too little memory or too many items."""

import signal
import tracemalloc
from collections import deque

import pytest

from kaji_nb.notebook.undo.take_back import take_back
from kaji_nb.notebook.values import memory, snapshot
from tests.notebook.undo.bench import Bench

KEY = """
class Key:
    def __hash__(self):
        if hazards and not (hazard := hazards.pop()) is None: hazard()
        return 1
hazards = []
"""


def run_out_of_memory():
    raise MemoryError


@pytest.mark.parametrize("value", ["{0: 0, Key(): 0, 2: 0}", "collections.OrderedDict({0: 0, Key(): 0})"])
def test_an_interrupt_waits_until_all_is_restored(value):
    bench = Bench(f"{KEY}first, table = [], {value}; before = table.copy()")
    bench.call("first.append(1); table[0] = 1; made = 1")
    bench.names["hazards"] += [lambda: signal.raise_signal(signal.SIGINT)]
    with pytest.raises(KeyboardInterrupt):
        bench.take_back()
    assert bench.names["table"] == bench.names["before"] and not bench.names["first"]
    bench.user("first.append('mine')")
    assert bench.take_back() == "Restored `first`, `table`. Removed `made`."
    assert bench.names["first"] == ["mine"]


@pytest.mark.parametrize("hashes", range(4))
def test_a_variable_is_wholly_old_or_new_wherever_memory_runs_out(hashes):
    bench = Bench(f"{KEY}v = [[1], {{0: 0, Key(): 0}}, {{Key()}}, [2]]")
    old = repr(bench.names["v"])
    bench.call("v[0].pop(); v[1][0] = 1; v[2].add(5); v[3].pop(); v.append(0)")
    new = repr(bench.names["v"])
    bench.names["hazards"] += [run_out_of_memory, *[None] * hashes]
    outcome = take_back(bench.changes().values())
    bench.names["hazards"].clear()
    assert repr(bench.names["v"]) == (new if outcome.unfinished else old)
    assert hashes or outcome.lines() == ["Not restored: `v` (too little memory is free)."]
    assert bench.take_back() == "Restored `v`." and repr(bench.names["v"]) == old


def test_a_part_that_cannot_be_put_back_leaves_the_whole_variable_new():
    bench = Bench("v = [np.zeros(2), collections.deque([1])]")
    bench.call("v[0] += 1; v[0].flags.writeable = False; v[1].pop(); v.append(0)")
    assert "Not restored: `v`" in bench.take_back()
    assert bench.names["v"][0].all() and bench.names["v"][1:] == [deque(), 0]


@pytest.mark.parametrize("rows", ["[[i] for i in range(250_000)]", "[0] * 6_000_000"])
def test_a_replaced_value_needs_no_copy(rows):
    bench = Bench(f"rows = {rows}")
    old = bench.names["rows"]
    bench.call("rows = rows[:10]")
    bench.undo()
    assert bench.names["rows"] is old


def test_one_change_among_many_records_is_found_and_restored():
    bench = Bench("rows = [{'id': i} for i in range(150_000)]")
    assert bench.call("rows[77_777]['id'] = None") == "`rows` changed" and not bench.not_kept
    bench.undo()
    assert bench.names["rows"][77_777] == {"id": 77_777}


def test_what_takes_too_long_is_named_first_and_the_rest_is_copied():
    bench = Bench(f"many, small = [0] * {snapshot.MAX_EFFORT}, []")
    code = "many.append(1); small.append(1); made = many[:]"
    warning = "Undo cannot take back changes inside `many` (it holds too many items to copy quickly)."
    assert bench.warning(code) == warning
    assert bench.call(code).startswith("`many` 3,800,000 → 3,800,001 items") and "`many`" in bench.not_kept
    assert bench.changes()["made"].disturbed() is None
    assert bench.take_back() == "Restored `small`. Removed `made`."


def test_without_free_memory_no_copy_is_made(monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 50_000_000)
    bench = Bench("big = np.ones(5_000_000)")
    warning = "Undo cannot take back changes inside `big` (too little memory is free)."
    assert bench.warning("big.mean()") == warning
    tracemalloc.start()
    bench.call("big.mean()")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000 and bench.not_kept == warning
    bench.call("big = None")
    assert bench.not_kept == "Undo cannot restore `big` (too little memory is free)."


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/hub/ann\n", "hub", ("memory.max", "memory.current", "inactive_file")),
        ("0::/\n", "", ("memory.max", "memory.current", "inactive_file")),
        (
            "5:cpu:/\n4:memory:/docker/1\n",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_the_limit_of_any_control_group_above_counts(tmp_path, monkeypatch, membership, folder, names):
    (tmp_path / "hub/ann").mkdir(parents=True)
    (tmp_path / "hub/ann/memory.max").write_text("max\n")
    (limited := tmp_path / folder).mkdir(exist_ok=True)
    (limited / names[0]).write_text("9000\n")
    (limited / names[1]).write_text("8000\n")
    (limited / "memory.stat").write_text(f"anon 7500\n{names[2]} 500\n")
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "cgroup")
    assert memory.free_memory() == 1_500
