import asyncio
import sqlite3
import stat
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import httpx2
import pytest

from kaji_nb import Agent, KajiError, Limits, SQLiteLedger
from kaji_nb.runtime import database, store
from kaji_nb.testing import ScriptedProvider, call
from tests.runtime.kit import as_tool


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chats.db"


def recall(request):
    return "".join(message.content for message in request.messages if message.role == "user")


def worker(path, **options):
    return Agent(ScriptedProvider(recall), store=path, **options)


def other_program(path):
    return closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False))


def test_a_session_comes_back_event_for_event(path):
    first = Agent(
        ScriptedProvider(["Looking.", call("act", n=1.5)], "done"), tools=[as_tool(dict)], store=path
    )
    events = first.run("a").events
    assert worker(path).session().events == events
    assert worker(path).run("b").value == "ab"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 and not list(path.parent.glob("*.lock"))


def test_workers_take_turns_on_one_session_and_see_what_another_forgot(path):
    one, two = worker(path), worker(path)

    async def main():
        return await asyncio.gather(*(agent.turn("x") for agent in (one, two) * 3))

    assert sorted(len(turn.value) for turn in asyncio.run(main())) == [1, 2, 3, 4, 5, 6]
    two.forget()
    assert two.run("a").value == "a"
    assert one.run("b").value == "ab"


def test_idle_sessions_leave_memory_but_not_under_a_subscriber(path):
    agent = worker(path, limits=Limits(sessions=5))
    followed, idle = agent.session("followed"), weakref.ref(agent.run("a", session="idle"))
    for n in range(store.IN_MEMORY + 1):
        agent.session(str(n))
    assert idle() is None
    assert agent.run("b", session="idle").value == "ab"
    assert [agent.run("c", session="followed")] == followed.turns


def test_nothing_runs_or_is_asked_that_a_locked_store_cannot_hold(path, monkeypatch):
    monkeypatch.setattr(database, "PATIENCE", 0.05)
    ran = []
    with other_program(path) as db:
        model = ScriptedProvider(call("act"), recall)
        tools = [as_tool(lambda: ran.append(1), risk="write")]
        agent = Agent(model, tools=tools, approve=lambda _: bool(db.execute("BEGIN IMMEDIATE")), store=path)
        for prompt in "ab":
            with pytest.raises(KajiError, match="another program holds it") as caught:
                agent.run(prompt)
        assert (caught.value.code, ran, len(model.requests)) == ("STORE_UNAVAILABLE", [], 1)
        db.execute("ROLLBACK")
    assert agent.run("c").value == "ac"
    assert [turn.status for turn in worker(path).session().turns] == ["failed", "failed", "completed"]


def test_forgetting_waits_for_another_writer(path, monkeypatch):
    (agent := worker(path)).run("a")
    with other_program(path) as db:
        db.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr(database.time, "sleep", lambda seconds: db.rollback())
        agent.forget()
    assert not worker(path).session().turns


def newer(path):
    worker(path)
    with other_program(path) as db:
        db.execute("PRAGMA user_version = 7")


def foreign(path):
    with other_program(path) as db:
        db.execute("CREATE TABLE orders (id)")


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (newer, "format 7.*Upgrade"),
        (foreign, "another kind of database"),
        (SQLiteLedger, "another kind of database"),
        (lambda path: path.write_text("some notes " * 100), "not a database"),
    ],
)
def test_a_file_that_is_not_our_store_is_refused_untouched(path, make, says):
    make(path)
    before = path.read_bytes()
    with pytest.raises(KajiError, match=says):
        worker(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_a_damaged_session_is_named_and_left_alone(path):
    worker(path).run("a")
    with other_program(path) as db:
        db.execute("UPDATE events SET events = substr(events, 9)")
        before = list(db.iterdump())
        agent = worker(path)
        for _ in range(2):
            with pytest.raises(KajiError, match="session 'default' cannot be read"):
                agent.run("b")
        assert list(db.iterdump()) == before
    assert agent.run("c", session="other").value == "c"
    agent.forget()
    assert agent.run("d").value == "d"


@pytest.mark.slow
def test_two_servers_share_a_store_through_a_hang_up_and_a_kill(path):
    command = [sys.executable, "-m", "tests.runtime.service", path]
    with ExitStack() as stack:
        servers, clients = [], []
        for _ in range(2):
            server = subprocess.Popen(
                command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]
            )
            servers.append(stack.enter_context(server))
            stack.callback(server.kill)
        for server in servers:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            clients.append(stack.enter_context(httpx2.Client(base_url=url, trust_env=False, timeout=60)))

        def ask(number, user, prompt):
            return clients[number % 2].get("/ask", params={"user": user, "prompt": prompt}).json()

        def refunding(user):
            return clients[0].stream("GET", "/stream", params={"user": user, "prompt": "refund"})

        with ThreadPoolExecutor(12) as pool:
            answers = list(pool.map(lambda n: ask(n, f"user {n % 3}", str(n % 3)), range(12)))
        assert sorted(answers) == sorted(" | ".join(user * n) for user in "012" for n in (1, 2, 3, 4))

        with refunding("ann") as response:
            assert servers[0].stdout.readline() == "refunding for ann's account\n"
            assert "tool.call.started" in response.iter_lines()
        assert "cancelled" in ask(1, "ann", "well?")

        with refunding("bob"):
            assert servers[0].stdout.readline() == "refunding for bob's account\n"
            servers[0].kill()
        assert "may have taken effect" in ask(1, "bob", "well?")
    cut_off, after = worker(path).session(principal="bob").turns
    assert (cut_off.status, cut_off.tool_calls[0].outcome, after.tool_calls) == ("interrupted", "unknown", [])
