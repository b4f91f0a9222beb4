import json
import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from pydantic import BaseModel

import kaji_nb
from kaji_nb.batch.cluster import pack
from kaji_nb.batch.task import Task
from tests.batch.oracle import MODEL, PRICE, Held, Oracle, Status
from tests.support.manual import blocks, each_edition, page
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def cluster():
    """Only the workers have the address and the key."""
    with (
        Oracle() as oracle,
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            memory_limit=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        env = oracle.env
        client.register_worker_callbacks(lambda: __import__("os").environ.update(env))
        yield oracle, client


@pytest.fixture
def client(cluster):
    cluster[1].wait_for_workers(2)
    return cluster[1]


@pytest.fixture
def oracle(cluster, forget, monkeypatch):
    monkeypatch.setattr("IPython.get_ipython", lambda: None)
    oracle = cluster[0]
    oracle.reply, oracle.asked, oracle.held, oracle.gate = str.upper, [], [], type(oracle.gate)()
    yield oracle
    oracle.reset()


@pytest.fixture
def spread(oracle, client, request):
    options = {"model": MODEL, "client": client, "progress": False, "errors": "keep"}
    return partial(kaji_nb.map, prompt=request.node.name, **options)


def test_batches_run_on_workers_with_their_own_keys(oracle, spread):
    class Square(BaseModel):
        area: int

    assert "OPENAI_API_KEY" not in os.environ
    oracle.reply = lambda item: Status(400) if item == "3" else f'{{"area": {int(item) ** 2}}}'
    result = spread(
        pd.Series([*range(60), 5], index=range(100, 161)), type=Square, concurrency=2, price=PRICE
    )
    assert result.values.tolist() == [None if n == 3 else Square(area=n * n) for n in [*range(60), 5]]
    assert (list(result.errors), result.cost, len(oracle.asked)) == ([103], 0.59, 60)
    assert {headers["authorization"] for headers in oracle.headers} == {f"Bearer {oracle.key}"}


def test_the_budget_holds_for_the_whole_cluster(oracle, spread):
    with pytest.warns(UserWarning, match="budget"):
        result = spread(range(200), budget=0.205, price=PRICE)
    assert 21 <= len(oracle.asked) <= 22 and len(result.errors) == 200 - len(oracle.asked)


def test_a_fatal_error_on_a_worker_stops_all(oracle, spread):
    oracle.reply = lambda item: Status(401)
    with pytest.raises(kaji_nb.KajiError, match="refused the key"):
        spread(range(1000), concurrency=4)
    assert len(oracle.asked) <= 4


def test_no_key_is_sent_to_the_cluster(spread):
    key = "a-local-variable"

    class Row(BaseModel):
        n: int

    assert key.encode() not in pack(Task(prompt="Go", type=list[Row]))
    with pytest.raises(kaji_nb.KajiError, match="worker's environment"):
        spread(["a"], headers={"api-key": "one-of-my-own-keys"})


@pytest.mark.slow
def test_an_interrupt_keeps_the_finished_items_of_open_batches(oracle, spread):
    def interrupt():
        until(lambda: len(oracle.held) == 2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("Only the main thread can be interrupted")
    oracle.reply = lambda item: Held(item) if int(item) % 10 >= 7 else item
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        spread(range(20), concurrency=2)
    signal.signal(signal.SIGINT, previous)
    assert oracle.gate.disconnected.wait(30)
    oracle.reply, oracle.asked = str, []
    assert spread(range(20)).values == list(map(str, range(20)))
    assert sorted(map(int, oracle.asked)) == [7, 8, 9, 17, 18, 19]


def test_a_dask_series_maps_lazily(oracle, spread, client):
    oracle.reply = lambda item: Status(400, "Not that") if item == "bad" else item.upper()
    words = pd.Series(["a", "bad", None, "b", "c", "d"], index=range(10, 16), name="word")
    result = spread(dd.from_pandas(words, npartitions=3), price=PRICE)
    assert isinstance(result.values, dd.Series) and not oracle.asked
    values, errors, cost = dask.compute(result.values, result.errors, result.cost, scheduler=client)
    pd.testing.assert_series_equal(values, pd.Series(["A", None, None, *"BCD"], words.index, object, "word"))
    assert list(errors.index) == [11] and "Not that" in errors[11]
    assert (round(cost, 4), len(oracle.asked)) == (0.04, 5)


def test_a_dask_frame_takes_its_results_as_a_column(oracle, spread, client):
    class Row(BaseModel):
        n: int

    oracle.reply = str
    frame = dd.from_pandas(pd.DataFrame({"n": range(6)}), npartitions=2)
    frame["row"] = spread(frame, type=Row).values
    assert [row.n for row in frame.compute(scheduler=client)["row"]] == list(range(6))
    assert spread(frame.index, type=int).values.astype("Int64").sum().compute(scheduler=client) == 15


def test_a_lazy_map_keeps_to_one_budget_and_resumes_from_its_tape(oracle, spread, client, tmp_path):
    numbers = dd.from_pandas(pd.Series(range(40)), npartitions=8)
    call = partial(spread, numbers, type=int, price=PRICE, tape=tmp_path / "tape.jsonl")
    capped = call(budget=0.12, errors="raise")
    for _ in range(2):  # Computing it again spends nothing more.
        client.run(lambda: __import__("kaji_nb.batch.lazy").batch.lazy._spent.clear())
        assert capped.values.compute(scheduler=client).tolist() == [*range(12), *[None] * 28]
    assert len(oracle.asked) == 12
    client.run(lambda: __import__("kaji_nb.batch.entries").batch.entries._memories.clear())
    rest = call()
    frame, cost = dask.compute(rest.to_frame(), rest.cost, scheduler=client)
    assert frame["value"].tolist() == list(range(40)) and frame["error"].isna().all()
    assert (round(cost, 4), len(oracle.asked)) == (0.28, 40)


def test_a_lazy_item_that_failed_does_not_pass_for_a_missing_one(oracle, spread, client):
    oracle.reply = lambda item: Status(400, "Not that")
    result = spread(dd.from_pandas(pd.Series(["bad"])), errors="raise")
    with pytest.raises(kaji_nb.KajiError, match=r"1 item failed.*Not that"):
        result.values.compute(scheduler=client)


def test_a_dry_run_counts_across_partitions(oracle, spread):
    with dask.config.set(scheduler="sync"):
        found = spread(dd.from_pandas(pd.Series([1, 2, 1, 3]), npartitions=2), dry_run=True)
    assert found.to_ask == 3 and not oracle.asked


def test_a_lazy_map_refuses_what_it_cannot_do(spread, monkeypatch):
    words = dd.from_pandas(pd.Series(["a"]))
    with pytest.raises(kaji_nb.KajiError, match="no progress card"):
        spread(words, progress=True)
    monkeypatch.setenv("KAJI_REPLAY", "only")
    with pytest.raises(kaji_nb.KajiError, match="A lazy map has no record"):
        spread(words)


@each_edition("map", "how-to/map.md", "how-to/dask.md")
def test_the_examples_of_the_docs(examples, oracle, client, monkeypatch, tmp_path):
    def reply(item):
        is_late = "late" in item
        return (
            json.dumps({"urgent": is_late, "product": None})
            if "{" in item
            else ["praise", "complaint"][is_late]
        )

    oracle.reply, names = reply, {"client": client}
    monkeypatch.chdir(tmp_path)
    for name, value in oracle.env.items():
        monkeypatch.setenv(name, value)
    for code in examples:
        exec(code, names)
    assert names["reviews"]["tone"].tolist() == ["praise", "complaint", None, "praise"]
    assert [ticket.urgent for ticket in names["tickets"].values] == [False, True, False, False]
    assert (
        names["spread"].values.tolist() == names["values"].tolist() == ["praise", "complaint", None, "praise"]
    )
    [example] = [
        json.loads(text) for text in blocks(page("reference/formats.md"), "json") if "kaji-nb/map" in text
    ]
    assert example in map(json.loads, Path("tickets.jsonl").read_text().splitlines())


def test_every_item_has_one_result_though_a_worker_is_killed(oracle, spread, client, tmp_path):
    tape = tmp_path / "tape.jsonl"
    oracle.reply = lambda item: Held(item) if int(item) % 25 == 10 else f"{item} {oracle.asked.count(item)}"
    victim = next(iter(client.run(os.getpid).values()))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(spread, range(100), concurrency=2, tape=tape)
        until(lambda: len(oracle.held) == 2 and len(tape.read_text().splitlines()) == 20)
        os.kill(victim, signal.SIGKILL)
        oracle.gate.open()
    result = running.result()
    assert result.values == [str(n) if n % 25 == 10 else f"{n} 1" for n in range(100)]
    assert not result.errors and len(tape.read_text().splitlines()) == 100
    assert [int(item) % 25 for item, times in Counter(oracle.asked).items() if times > 1] == [10]


def test_a_worker_of_another_version_says_so(oracle, spread, monkeypatch):
    monkeypatch.setattr("kaji_nb.batch.cluster.version", lambda _: "0.0.1")
    with pytest.raises(kaji_nb.KajiError, match=r"A Dask worker has kaji-nb \S+, and its caller has 0\.0\.1"):
        spread(["a"])
    assert not oracle.asked
