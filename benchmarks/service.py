"""An agent behind a server: a crowd of users, stored sessions, and approvals that nobody answers."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from benchmarks import mock
from benchmarks.contenders import KAJI_AGENT, MODEL, RUNTIMES, bench
from benchmarks.report import Row, show

USERS = 200
SESSIONS, TURNS = 10, 10

_TOOL = '''
import asyncio, time
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    await asyncio.sleep(1)
    return a + b
'''
# Each defines `ask`, which keeps its conversation in SQLite where the library has a store of its own.
_SERVICES = {
    KAJI_AGENT.name: f"""
tools = [kaji_nb.tool(risk="read")(add)]
agent = kaji_nb.Agent("openai-chat:{MODEL}", tools=tools, store="chats.db", stream=False)
async def ask(prompt, user):
    return (await agent.turn(prompt, principal=user)).value
""",
    "pydantic-ai": """
agent.tool_plain(add)
histories = {}
async def ask(prompt, user):
    result = await agent.run(prompt, message_history=histories.get(user))
    histories[user] = result.all_messages()
    return result.output
""",
    "openai-agents": """
from agents import SQLiteSession
agent, sessions = agent.clone(tools=[function_tool(add)]), {}
async def ask(prompt, user):
    if user not in sessions:
        sessions[user] = SQLiteSession(user, "chats.db")
    return (await Runner.run(agent, prompt, session=sessions[user])).final_output
""",
}
_CROWD = f"""
began = time.perf_counter()
answers = await asyncio.gather(*(ask({mock.prompt(1, "steps")!r}, f"{{name}} {{n}}") for n in range({USERS})))
waited = time.perf_counter() - began
assert set(answers) == {{"The result is 2."}}, set(answers)
"""
_CHATS = f"""
for n in range({SESSIONS * TURNS}):
    assert await ask({mock.prompt(5, "deltas")!r}, f"{{name}} chat {{n % {SESSIONS}}}") == {mock.words(5)!r}
"""
_GROWTH = """
import psutil
from kaji_nb.testing import ScriptedProvider, call
say = call("echo_say", message="hi")
model = ScriptedProvider(lambda request: "word " * 200 if len(request.messages) > 1 else say)
agent, megabytes = kaji_nb.Agent(model, tools=["echo"], store="many.db"), {}
for n in range(1, 10_001):
    await agent.turn("Hello", principal=f"user {n}")
    model.requests.clear()
    if n in (1_000, 10_000):
        megabytes[f"{n:,} sessions"] = psutil.Process().memory_info().rss / 1e6
"""
_APPROVALS = f"""
import statistics, threading, time, uuid
from concurrent.futures import ThreadPoolExecutor
ledger, asked, answered = kaji_nb.MemoryLedger(), threading.Barrier({USERS} + 1), threading.Event()
def execute(risk):
    act, began = tools[risk], time.perf_counter()
    done = kaji_nb.execute(act, {{}}, principal="p", key=uuid.uuid4().hex, approve=approve, ledger=ledger)
    assert done.status == "succeeded", done
    return (time.perf_counter() - began) * 1e3
def approve(call):
    asked.wait()
    return answered.wait()
def typical():
    with ThreadPoolExecutor(1) as thread:
        return statistics.median(thread.map(execute, ["read"] * 100, timeout=60))
tools = {{risk: kaji_nb.Tool("act", "", {{"type": "object"}}, dict, risk=risk) for risk in ("read", "write")}}
milliseconds = {{"alone": typical()}}
with ThreadPoolExecutor({USERS}) as pool:
    waiting = pool.map(execute, ["write"] * {USERS})
    asked.wait(60)
    milliseconds["beside {USERS} waiting approvals"] = typical()
    answered.set()
    list(waiting)
"""


def service(url: str, rounds: int) -> list[Row]:
    waits, costs = defaultdict(list), defaultdict(list)
    with ExitStack() as stack:
        benches = {each.name: stack.enter_context(bench(each, url)) for each in (KAJI_AGENT, *RUNTIMES)}
        for each in (KAJI_AGENT, *RUNTIMES):
            warm_up = f"await ask({mock.prompt(1, 'steps')!r}, 'first')"
            benches[each.name].run(f"{each.load}\n{_TOOL}{_SERVICES[each.name]}{warm_up}")
        for round in range(rounds):
            for name, running in benches.items():
                running.run(f"name = 'round {round}'{_CROWD}")
                waits[name].append(running.kernel.value("waited"))
                costs[name].append(running.time(_CHATS) * 1e3 / (SESSIONS * TURNS))
    wait, cost = ({name: median(each) for name, each in figures.items()} for figures in (waits, costs))
    show(f"{USERS} users at once, each with a tool of 1 s, s", wait)
    show("A turn of a kept conversation, ms of CPU (pydantic-ai keeps it in memory)", cost)
    our_wait, our_cost = wait.pop(KAJI_AGENT.name), cost.pop(KAJI_AGENT.name)
    return [
        Row(f"{USERS} users at once, to the fastest runtime", our_wait / min(wait.values()), 1.2),
        Row("A stored turn, to the cheapest runtime", our_cost / min(cost.values()), 1),
    ]


def sessions(url: str, rounds: int) -> list[Row]:
    megabytes = _measured(url, _GROWTH, "megabytes")
    show("Memory with a store, MB", megabytes)
    few, many = megabytes.values()
    return [Row("Memory at 10,000 stored sessions, to that at 1,000", many / few, 1.05)]


def approvals(url: str, rounds: int) -> list[Row]:
    milliseconds = _measured(url, _APPROVALS, "milliseconds")
    show("One call of `execute`, ms", milliseconds)
    alone, crowded = milliseconds.values()
    return [Row(f"What {USERS} waiting approvals add to another call", crowded - alone, 2, "ms")]


def _measured(url: str, code: str, name: str) -> dict[str, float]:
    with bench(KAJI_AGENT, url) as fresh:
        fresh.run(f"import kaji_nb{code}")
        return dict(fresh.kernel.value(f"list({name}.items())"))
