"""A credential goes to one origin."""

import os
import socket
import subprocess
import sys

import pytest

from kaji_nb import Agent, KajiError
from kaji_nb.providers.resolve import resolve
from kaji_nb.providers.settings import ModelSettings
from tests.support.a2a import remote, running_remote, start_remote  # noqa: F401
from tests.support.vendor import Vendor
from tests.support.vendor_agents import CHAT, MESSAGES, Adder

HEADERS = {"X-Api-Key": "gateway-secret-4417", "X-Team": "data"}


@pytest.fixture
def other():
    with Vendor() as other:
        yield other


def as_in_a_notebook(spec):
    """Its setting `headers` is there for every model."""
    return Adder(resolve(spec, ModelSettings(headers=HEADERS, retries=0)))


def test_a_header_stays_with_the_first_server(vendor, other, remote, monkeypatch):  # noqa: F811
    monkeypatch.setenv("DEEPSEEK_BASE_URL", other.url)
    for server, spec in ((vendor, CHAT), (other, "deepseek:m"), (vendor, MESSAGES)):
        server.answer("ok")
        as_in_a_notebook(spec).run("hi")
    as_in_a_notebook(remote.spec).run("hi")
    assert [headers.get("x-api-key") for headers in vendor.headers] == [HEADERS["X-Api-Key"]] * 2
    for headers in (*other.headers, *(seen.headers for seen in remote.seen)):
        assert (headers.get("x-api-key"), headers["x-team"]) == (None, "data")
    other.fail(401, "Who are you?")
    assert "x-api-key belongs to another address" in str(as_in_a_notebook("deepseek:m").fails())


def test_headers_given_with_an_agent_are_set_for_its_server(vendor, other, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", other.url)
    for server, spec in ((vendor, CHAT), (other, "deepseek:m")):
        server.answer("ok")
        Adder(spec, headers=HEADERS).run("hi")
        assert server.headers[0]["x-api-key"] == HEADERS["X-Api-Key"]


def test_a_token_stays_with_the_first_agent(remote, monkeypatch):  # noqa: F811
    monkeypatch.setenv("A2A_TOKEN", "token-of-the-first")
    with start_remote() as second:
        for agent in (remote, second):
            Agent(agent.spec).run("hi")
        assert {seen.headers.get("authorization") for seen in remote.seen} == {"Bearer token-of-the-first"}
        assert {seen.headers.get("authorization") for seen in second.seen} == {None}
        second.intercept = lambda seen: (401, {})
        with pytest.raises(KajiError, match="A2A_TOKEN went to another address first"):
            Agent(second.spec).run("hi")


@pytest.mark.parametrize(("spec", "prefix"), [(CHAT, "OPENAI"), (MESSAGES, "ANTHROPIC")])
def test_a_key_stays_behind_when_only_the_address_changes(vendor, other, monkeypatch, spec, prefix):
    monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", "X-Gateway: pass-1234")
    vendor.answer("ok")
    Adder(spec).run("hi")
    monkeypatch.setenv(f"{prefix}_BASE_URL", other.env[f"{prefix}_BASE_URL"])
    other.fail(401, "Unauthorized")
    assert f"export both it and {prefix}_BASE_URL" in str(Adder(spec).fails())
    assert "x-gateway" in vendor.headers[0]
    assert not {"authorization", "x-api-key", "x-gateway"} & set(other.headers[0])
    monkeypatch.setenv(f"{prefix}_API_KEY", "a-key-of-its-own")
    Adder(spec).fails()
    assert other.headers[1]["authorization"] == "Bearer a-key-of-its-own"


def test_an_address_that_cannot_be_reached_binds_no_key(vendor, monkeypatch):
    with socket.socket() as reserved, monkeypatch.context() as mistyped:
        reserved.bind(("127.0.0.1", 0))
        mistyped.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{reserved.getsockname()[1]}/v1")
        Adder(CHAT, retries=0).fails()
    vendor.answer("ok")
    Adder(CHAT).run("hi")
    assert vendor.headers[0]["authorization"] == f"Bearer {vendor.key}"


@pytest.mark.slow
def test_what_was_exported_is_not_for_an_address_that_a_cell_sets_before_loading_us(other):
    other.answer("ok")
    exported = {"OPENAI_API_KEY": other.key, "OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "project-1"}
    cell = f"import os; os.environ['OPENAI_BASE_URL'] = '{other.url}/v1'; import kaji_nb; "
    subprocess.run(
        [sys.executable, "-c", f"{cell}kaji_nb.Agent('{CHAT}').run('hi')"],
        env=os.environ | exported,
        check=True,
    )
    assert not {"authorization", "openai-organization", "openai-project"} & set(other.headers[0])
