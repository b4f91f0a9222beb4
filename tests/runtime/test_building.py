"""What an engineer meets while putting an agent together and testing it."""

import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime, time
from functools import partial, wraps
from unittest.mock import patch

import pytest

from kaji_nb import Agent, KajiError, Policy, Tool, ToolError, tool
from kaji_nb.testing import ScriptedProvider, call
from tests.runtime.kit import as_tool, calling, endings, of_type, told


def orders(status: str, tenant: str):
    return tenant


def traced(function):
    return wraps(function)(lambda **keywords: function(**keywords))


@pytest.mark.parametrize(
    "declared",
    [
        tool(risk="read", name="orders")(partial(orders, tenant="acme")),
        tool(risk="read", name="orders")(traced(partial(orders, tenant="acme"))),
        Tool("orders", "", {"type": "object"}, partial(orders, tenant="acme"), risk="read"),
    ],
)
def test_a_bound_keyword_is_neither_shown_nor_set(declared):
    model = ScriptedProvider(
        [call("orders", status="new", tenant="globex"), call("orders", status="new")], "ok"
    )
    refused, allowed = Agent(model, tools=[declared]).run("go").tool_calls
    assert (refused.outcome, allowed.result) == ("not_started", "acme")
    assert "tenant" not in str(declared.parameters)


def test_local_times_are_taken_and_a_union_says_what_is_wrong():
    @tool(risk="read")
    def book(day: datetime | None, at: time, seats: list[int] | None = None):
        return f"{day:%d %b} {at:%H}"

    arguments = {"day": "2027-01-05T10:00:00", "at": "10:00:00"}
    assert calling(book, arguments)[0].run("go").tool_calls[0].result == "05 Jan 10"
    for bad, says in (
        ({"day": "soon"}, "valid datetime"),
        ({"seats": ["a"]}, '"a" is not of type "integer"'),
    ):
        (refused,) = calling(book, arguments | bad)[0].run("go").tool_calls
        assert says in refused.error and "null" not in refused.error


def test_an_async_generator_is_collected():
    async def pages():
        yield 1
        yield 2

    assert calling(as_tool(pages))[0].run("go").tool_calls[0].result == [1, 2]


@pytest.mark.parametrize(("said", "gets"), [("42", '"42"'), ("", "gave no answer")])
def test_an_inner_turn_is_returned_as_its_answer(said, gets):
    agent, provider = calling(as_tool(partial(Agent(ScriptedProvider(said)).turn, "q")))
    agent.run("go")
    assert gets in told(provider) and "events" not in told(provider)


def test_a_policy_is_checked_for_typos_and_hides_what_it_denies():
    tools = [as_tool(dict, "delete_all"), as_tool(dict)]
    for field in ("denied", "allowed"):
        with pytest.raises(KajiError, match="Did you mean delete_all"):
            Agent(ScriptedProvider(), tools=tools, policy=Policy(**{field: ["deleteall"]}))
    provider = ScriptedProvider([call("delete_all"), call("other")], "done")
    turn = Agent(provider, tools=tools, policy=Policy(denied=["delete_all"])).run("go")
    assert [offered.name for offered in provider.requests[0].tools] == ["act"]
    assert endings(turn)[0] == ("TOOL_NOT_ALLOWED", "not_started") and "delete_all" not in told(provider)


def test_a_crash_is_logged_with_its_traceback_and_without_keys(caplog, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-" + "shop4417" * 3)

    def crash():
        raise OSError(f"refused {key}")

    def refuse():
        raise ToolError("Out of stock")

    tools = [as_tool(crash, "crash"), as_tool(refuse, "refuse"), as_tool(dict, risk="write")]
    model = ScriptedProvider([call(each.name) for each in tools], "done")
    turn = Agent(model, tools=tools, approve=lambda asked: asked.args["n"] < 5).run("go")
    assert [(r.name, r.levelname, r.exc_info[0]) for r in caplog.records] == [
        ("kaji_nb", "ERROR", AttributeError),
        ("kaji_nb", "ERROR", OSError),
    ]
    assert "in crash" in caplog.text and key not in caplog.text
    assert "no attribute 'args'" in of_type(turn, "tool.approval.rejected")[0].notes.detail
    assert "args" not in repr(model.requests[-1].messages)
    assert [(each.name, each.outcome) for each in turn.tool_calls] == [
        ("crash", "unknown"),
        ("refuse", "failed"),
        ("act", "not_started"),
    ]


def test_the_model_can_be_replaced_and_nothing_else_is_ignored():
    agent = Agent(ScriptedProvider(lambda request: "real"))
    with patch.object(agent, "model", ScriptedProvider("fake")):
        assert agent.run("x").value == "fake"
    assert agent.run("x").value == "real"
    with pytest.raises(AttributeError, match="only its `model`"):
        agent.tools = []
    with pytest.raises(KajiError, match="`model` cannot be"):
        agent.model = 5


@dataclass
class Order:
    sku: str


def test_a_script_takes_functions_and_values():
    async def later(request):
        return Order(request.messages[-1].content[:3])

    for answer, kind, value in [
        (Order("tea"), Order, Order("tea")),
        (later, Order, Order("tea")),
        ([Order("tea")], list[Order], [Order("tea")]),
        ({"a": 1}, dict[str, int], {"a": 1}),
        (None, int | None, None),
    ]:
        assert Agent(ScriptedProvider(answer)).run("tea", type=kind).value == value
    with pytest.raises(KajiError, match="cannot answer with"):
        ScriptedProvider(object())


RELOADING = r"""
import os, pathlib, sys
from IPython.core.interactiveshell import InteractiveShell

def save(body, top=""):
    path = pathlib.Path("mytools.py")
    then = path.stat().st_mtime if path.exists() else 0
    path.write_text(f"import kaji_nb\n{top}\n@kaji_nb.tool(risk='read')\ndef price{body}\n")
    os.utime(path, (then + 10, then + 10) if then else None)

def run(code):
    shell.run_cell(code).raise_error()

sys.path.insert(0, ".")
shell = InteractiveShell.instance()
save("(): return 1")
run("%load_ext autoreload\n%autoreload 2")
run("from mytools import price")
for body, top in [("(): return 2", ""), ("(): return 3", ""), ("(n: int = 4): return n", "RATE = 1")]:
    run("pass")
    save(body, top)
    run("print(price(), price.function(), *price.parameters['properties'])")
"""


@pytest.mark.slow
def test_a_tool_reloads_as_a_function_does(tmp_path):
    printed = subprocess.check_output([sys.executable, "-B", "-c", RELOADING], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["2 2", "3 3", "4 4 n"]
