"""Clients, connections and event loops."""

import asyncio
import gc
import socket
import subprocess
import sys
import threading

import anthropic
import openai
import pytest

from tests.support.vendor import Call, Gate
from tests.support.vendor_agents import CHAT, MESSAGES, RESPONSES, Adder, each_format, eventually

pytestmark = pytest.mark.filterwarnings("error")


def client_for(spec, kind):
    sdk, name = (anthropic, "Anthropic") if spec == MESSAGES else (openai, "OpenAI")
    return {"own": lambda: None, "sync": getattr(sdk, name), "async": getattr(sdk, f"Async{name}")}[kind]()


@each_format
@pytest.mark.parametrize("kind", ["own", "sync", "async"])
def test_one_agent_on_several_loops(vendor, spec, kind):
    agent = Adder(spec, client=(client := client_for(spec, kind)), retries=0)
    for word in "abcd":
        vendor.answer(word)
    said = [asyncio.run(agent.turn("1")), agent.run("2"), asyncio.run(agent.turn("3")), agent.run("4")]
    assert [turn.value for turn in said] == list("abcd")
    if kind == "sync":
        client.close()


@each_format
@pytest.mark.parametrize("kind", ["own", "sync", "async"])
def test_stop_hangs_up_and_keeps_what_was_streamed(vendor, spec, kind):
    vendor.answer("So far", Call("add", {"a": 1}, gate=(gate := Gate())))
    agent = Adder(spec, client=client_for(spec, kind))
    turn = agent.stopped_at("agent.arguments.delta")
    assert (turn.status, agent.ran) == ("cancelled", [])
    assert gate.disconnected.wait(10)
    assert "So far" in [getattr(event, "partial", None) for event in turn.events]


def test_providers_share_a_connection_that_ends_with_its_loop(vendor):
    async def three_turns():
        for spec in (CHAT, RESPONSES, MESSAGES):
            vendor.answer("ok")
            await Adder(spec).turn("hi")

    asyncio.run(three_turns())
    assert (len(vendor.requests), vendor.connection_count) == (3, 1)
    eventually(lambda: not vendor.connections)
    gc.collect()  # An unclosed socket would warn here.


def test_sessions_stream_at_the_same_time(vendor):
    agent, gates = Adder(CHAT), [Gate() for _ in range(8)]
    for gate in gates:
        vendor.answer("o", gate, "k")

    def open_once_all_wait():
        if all(gate.reached.wait(10) for gate in gates):
            for gate in gates:
                gate.open()

    async def together():
        return await asyncio.gather(*(agent.turn("hi", session=str(n), timeout=20) for n in range(8)))

    threading.Thread(target=open_once_all_wait).start()
    assert [turn.value for turn in asyncio.run(together())] == ["ok"] * 8


@pytest.mark.parametrize(
    ("spec", "path"),
    [("azure:mine", "/openai/responses"), ("openai-chat:mine", "/openai/deployments/mine/chat/completions")],
)
def test_an_azure_client(vendor, spec, path):
    vendor.answer("ok")
    with openai.AzureOpenAI(azure_endpoint=vendor.url, api_key=vendor.key, api_version="v") as client:
        assert Adder(spec, client=client).run("hi").value == "ok"
    assert (vendor.paths, vendor.headers[0]["api-key"]) == ([f"{path}?api-version=v"], vendor.key)


def test_a_clients_own_retries_are_not_added_to_ours(vendor):
    vendor.fail(500, "Oops")
    with openai.OpenAI(max_retries=5) as client:
        assert Adder(CHAT, client=client, retries=0).fails().status == 500
    assert len(vendor.requests) == 1


def test_a_client_that_cannot_get_its_token_says_so(vendor):
    def token():
        raise RuntimeError("Sign in first")

    with openai.OpenAI(api_key=token) as client:
        error = Adder(CHAT, client=client).fails()
    assert (error.type, "Sign in first" in str(error), vendor.requests) == ("config", True, [])


def test_a_proxy_is_not_used_for_this_machine(vendor, monkeypatch):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{dead.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        vendor.answer("ok")
        assert asyncio.run(Adder(CHAT, retries=0).turn("hi")).value == "ok"


@each_format
def test_twenty_thousand_deltas(vendor, spec):
    words = [f"{n:04x}" for n in range(20_000)]
    vendor.answer(*words)
    assert Adder(spec).run("go").text == "".join(words)


def test_only_the_sdk_in_use_is_imported_and_only_when_it_is_used(vendor):
    script = """
import sys, kaji_nb
heavy = lambda: sorted({"openai", "anthropic", "genai_prices", "httpx2"} & set(sys.modules))
agent = kaji_nb.Agent("openai:m")
print(heavy(), agent.run("hi").text, heavy())
"""
    vendor.answer("ok")
    done = subprocess.run([sys.executable, "-W", "default", "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[] ok ['genai_prices', 'httpx2', 'openai']\n", "")
