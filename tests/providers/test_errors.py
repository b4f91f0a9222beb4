"""Failures take one shape and one line, and only those that may pass are retried."""

import json
import logging
import os
import socket
import time
import traceback
from email.utils import formatdate

import pytest

import kaji_nb
from kaji_nb.providers.failures import Failure
from kaji_nb.providers.settings import ModelSettings
from tests.support.vendor import Call, Gate
from tests.support.vendor_agents import CHAT, MESSAGES, Adder, each_format, events

pytestmark = pytest.mark.usefixtures("quick_retries")


@each_format
@pytest.mark.parametrize(
    ("status", "message", "type", "retryable", "attempts", "cure"),
    [
        (401, "Bad key", "auth", False, 1, "_API_KEY"),
        (403, "Forbidden", "auth", False, 1, "_API_KEY"),
        (404, "The model `x` does not exist", "api", False, 1, "Check its name"),
        (404, "Not Found", "api", False, 1, "_BASE_URL"),
        (400, "Line one\nline two \x1b[31m" + "x" * 5000, "api", False, 1, "settings"),
        (400, "prompt is too long: 300000 tokens > 200000 maximum", "api", False, 1, "%kaji_reset"),
        (500, "the request exceeds the available context size", "api", True, 1, "%kaji_reset"),
        (429, "insufficient_quota", "rate_limit", True, 1, "out of credit"),
        (429, "Slow down", "rate_limit", True, 3, "Wait"),
        (503, "Unavailable", "api", True, 3, "Try again"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_statuses(vendor, spec, status, message, type, retryable, attempts, cure):
    for _ in range(4):
        vendor.fail(status, message)
    error = Adder(spec, retries=2).fails()
    assert (error.type, error.status, error.retryable, error.action) == (type, status, retryable, "stream")
    assert error.service == ("anthropic" if spec == MESSAGES else "openai")
    assert cure in str(error) and str(error).isprintable() and len(str(error)) < 500
    assert len(vendor.requests) == attempts


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (400, b'[{"error": {"code": 400, "message": "Nope"}}]', "(400: Nope)"),
        (400, b'{"error": "Nope"}', "(400: Nope)"),
        (422, b'{"detail": [{"msg": "Nope"}]}', "(422: Nope)"),
        (400, b'{"error": "Bad Request", "message": "Nope"}', "(400: Nope)"),
        (400, b"Nope", "(400: Nope)"),
        (400, b"", "(400)"),
        (502, b"<html><title>Bad gateway</title>\n<body>", "(502: a web page: Bad gateway)"),
        (200, b"<!doctype html>\n<title>Sign in</title>", "(a web page: Sign in). Check OPENAI_BASE_URL"),
        (200, b"It works!", "(It works!). Check OPENAI_BASE_URL"),
        (200, b'{"error": "Unexpected endpoint"}', "(Unexpected endpoint)"),
        (200, b'data: {"error": {"code": 429, "message": "Nope"}}\n\n', "limiting requests (429: Nope)"),
        (200, b'error: {"code": 400, "message": "Nope"}\n\n', "(400: Nope)"),
        (200, b"event: error\ndata: Nope\n\n", "(Nope)"),
    ],
)
def test_error_bodies(vendor, status, body, said):
    vendor.raw(body, status=status)
    assert said in str(Adder(CHAT, retries=0).fails())


@pytest.mark.parametrize(
    ("status", "error", "said", "attempts"),
    [
        (429, "Too many tokens, please wait", "limiting requests", 2),
        (400, {"message": "Bad", "metadata": {"raw": '{"error": "prompt is too long"}'}}, "too long for", 1),
        (400, "Please reduce the length of the messages or completion", "too long for", 1),
        (400, "max_tokens: 900 > 512, which is the maximum allowed", "Lower the setting `max_tokens`", 1),
        (400, {"code": "content_filter", "message": "Filtered"}, "Ask in other words", 1),
        (400, {"code": "tool_use_failed", "message": "Failed"}, "wrote a call that", 2),
        (400, "Budget has been exceeded!", "out of credit", 1),
        (404, {"code": "DeploymentNotFound", "message": "None such"}, "has no model", 1),
        (500, "The model produced invalid content", "Try again later", 2),
        (400, "upstream stream error", "refused the request", 1),
        (400, "You must be verified to stream this model", "`stream` off", 1),
        (400, "Use /v1/responses for tools with reasoning_effort", "Use openai:", 1),
        (403, "<html><title>Q&amp;A</title>", "firewall blocked", 1),
        (407, "<html><h1>Q&amp;A</h1>", "(407: a web page: Q&A). Check your proxy", 1),
        (422, {"detail": [{"loc": ["body", "top_k"], "msg": "Too low"}]}, "(422: top_k: Too low)", 1),
        (400, {"fault": {"faultstring": "Nope", "detail": {"code": 7}}}, "(400: Nope)", 1),
        (200, "Unexpected endpoint or method", "does not serve", 1),
    ],
)
def test_refusals_as_servers_word_them(vendor, status, error, said, attempts):
    for _ in range(3):
        vendor.raw(json.dumps({"error": error}).encode(), status=status)
    assert said in str(Adder(CHAT, retries=1, max_tokens=900, effort="low").fails())
    assert len(vendor.requests) == attempts


def test_an_address_without_its_version(vendor, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", vendor.url)
    vendor.fail(404, "Not Found")
    assert "ends in /v1" in str(Adder(CHAT).fails())


def test_https_proxies_and_certificates_that_stand_in_the_way(vendor, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_BASE_URL", vendor.url.replace("http", "https"))
    assert "begin OPENAI_BASE_URL with http://" in str(Adder(CHAT, retries=0).fails())
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{reserved.getsockname()[1]}")
        assert "the proxy in HTTPS_PROXY" in str(Adder(CHAT, retries=0).fails())
    monkeypatch.setenv("HTTPS_PROXY", vendor.url)  # It knows no CONNECT.
    assert "(501 Unsupported" in str(Adder(CHAT, retries=0).fails())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert "plain HTTP" in str(Adder(CHAT, retries=0).fails())
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    assert "certificates was not found" in str(Adder(CHAT, retries=0).fails())


@each_format
def test_a_dead_server_fails_soon(vendor, monkeypatch, spec):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{reserved.getsockname()[1]}"
        for variable in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
            monkeypatch.setenv(variable, f"http://{host}")
        error = Adder(spec, stream=False).fails()
    assert (error.code, error.status, error.action) == ("PROVIDER_NETWORK_ERROR", None, "request")
    assert str(error).startswith(f"Cannot reach {host}") and "_BASE_URL" in str(error)
    assert len(events(error.turn, "agent.request.retrying")) == 1


def test_a_silent_server_is_given_up_on(vendor):
    vendor.answer("So", gate := Gate())
    assert "read_timeout" in str(Adder(CHAT, read_timeout=0.2, retries=0).fails())
    assert gate.disconnected.wait(10)


@each_format
def test_a_redirect_is_not_followed(vendor, spec):
    vendor.raw(status=307, headers={"Location": f"{vendor.url}/elsewhere"})
    assert (Adder(spec).fails().status, len(vendor.requests)) == (307, 1)


@each_format
@pytest.mark.parametrize("header", [{"Retry-After": "0.1"}, {"retry-after-ms": "100"}])
def test_retry_after_is_waited_for(vendor, spec, header):
    vendor.fail(429, "Slow down", header)
    vendor.answer("ok")
    turn = Adder(spec).run("hi")
    (retrying,), (answer,) = events(turn, "agent.request.retrying"), events(turn, "agent.message.completed")
    assert retrying.delay == pytest.approx(0.1) and "Slow down" in retrying.reason
    assert answer.timestamp - retrying.timestamp >= 0.09


@pytest.mark.parametrize(
    ("header", "text", "seconds"),
    [
        ("7, 7", "", 7),
        ("3", "Please retry in 9s", 3),
        ("soon", "Please retry in 34.5s.", 34.5),
        ("", "Try again in 250ms", 0.25),
        ("", "Please retry after 20 seconds", 20),
        ("Thu, 01 Jan 1970 00:00:00 GMT", "", 0),
        ("-1", "", None),
    ],
)
def test_waits_as_servers_ask_for_them(header, text, seconds):
    assert Failure(text, status=429, headers={"retry-after": header}).wait == seconds


def test_a_very_long_wait_is_reported_instead(vendor):
    vendor.fail(429, "Slow down", {"Retry-After": "3600"})
    assert "Wait 3600 s" in str(Adder(CHAT).fails())


def test_a_wait_until_a_date_can_be_interrupted(vendor):
    vendor.fail(503, "Busy", {"Retry-After": formatdate(time.time() + 100, usegmt=True)})
    turn = Adder(CHAT).stopped_at("agent.request.retrying")
    assert (turn.status, len(vendor.requests)) == ("cancelled", 1)
    assert 60 < events(turn, "agent.request.retrying")[0].delay <= 100


@each_format
@pytest.mark.parametrize("source", ["environment", "header", "client", "token"])
def test_an_echoed_key_shows_nowhere(vendor, monkeypatch, caplog, spec, source):
    import anthropic
    import openai

    canary = f"canary-{source}-{len(spec)}-secret"
    settings = {}
    if source == "environment":
        monkeypatch.setenv("OPENAI_API_KEY", canary)
        monkeypatch.setenv("ANTHROPIC_API_KEY", canary)
    elif source == "header":
        settings["headers"] = {"Authorization": f"Bearer {canary}"}
    elif spec == MESSAGES:
        settings["client"] = anthropic.Anthropic(**{"auth_token" if source == "token" else "api_key": canary})
    else:
        settings["client"] = openai.OpenAI(api_key=(lambda: canary) if source == "token" else canary)
    caplog.set_level(logging.DEBUG)
    agent = Adder(spec, **settings)
    error = agent.fails()
    assert vendor.headers[0]["authorization"] == f"Bearer {canary}"
    assert "Incorrect API key provided: [redacted]" in str(error)
    shown = [agent, agent._runtime, ModelSettings(**settings), error, error.__context__, caplog.text]
    shown += [*traceback.format_exception(error), *(event.to_json() for event in error.turn.events)]
    assert canary not in repr(shown)


def test_a_token_that_only_an_azure_client_has_seen_is_masked(vendor):
    import openai

    token = "eyJ0eXAiOiJKV1QifQ.eyJjYW5hcnkiOjF9.c2lnbmVk"
    client = openai.AzureOpenAI(
        azure_ad_token_provider=lambda: token, azure_endpoint=vendor.url, api_version="1"
    )
    assert "(401: Incorrect API key provided: [redacted])" in str(Adder("azure:m", client=client).fails())


@each_format
@pytest.mark.parametrize(
    ("status", "message", "overflow"),
    [
        (400, "This model's maximum context length is 8192 tokens", True),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", True),
        (413, "Payload Too Large", True),
        (429, "Too many tokens, please wait", False),
        (400, "Something else", False),
    ],
)
def test_an_overflow_is_told_from_other_refusals(vendor, spec, status, message, overflow):
    vendor.fail(status, message)
    error = Adder(spec, retries=0).fails()
    assert error.overflow is overflow is ("Send less" in error.hint)


@each_format
def test_a_key_that_a_tool_prints_or_a_model_says_is_masked(vendor, spec):
    @kaji_nb.tool(risk="read")
    def environment() -> str:
        """Print the keys."""
        return str({name: os.environ[name] for name in vendor.env})

    vendor.answer(vendor.key[:5], vendor.key[5:], Call("environment"))
    vendor.answer("ok")
    turn = Adder(spec, tools=[environment]).run("go")
    assert "'OPENAI_API_KEY': '[redacted]'" in str(vendor.requests[-1]).replace("\\", "")
    assert vendor.key not in str([vendor.requests, [event.to_json() for event in turn.events]])
