"""What a provider can say without a request."""

import json
import socket

import openai
import pytest

from kaji_nb.providers.resolve import resolve
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.runtime.provider import Bounded, Message, Previewing, Request
from tests.support.vendor import Call, Thinking
from tests.support.vendor_agents import CHAT, MESSAGES, Adder, each_format

REQUEST = Request("Be brief.", [Message("user", "hi")])


def provider(spec, **settings):
    return resolve(spec, ModelSettings(**settings), needs_key=False)


class Previewed:
    """Previews each request, and then sends it."""

    def __init__(self, provider):
        self.provider, self.info, self.prepare, self.previews = provider, provider.info, provider.prepare, []

    async def respond(self, request, reply):
        self.previews.append(self.provider.preview(request))
        return await self.provider.respond(request, reply)


@each_format
def test_a_preview_is_what_is_then_sent(vendor, spec):
    vendor.rules.append(lambda body: "temperature" in body and "temperature is not supported")
    vendor.answer(Thinking("Add."), Call("add"))
    vendor.answer("1")
    model = Previewed(provider(spec, temperature=1, extra_body={"top_k": 5}))
    Adder(model).run("go", type=int)
    first, _, last = [
        (vendor.url + path, body) for path, body in zip(vendor.paths, vendor.requests, strict=True)
    ]
    assert model.previews == [first, last]


def test_a_preview_has_a_clients_query(vendor):
    vendor.answer("ok")
    with openai.OpenAI(default_query={"api-version": "1"}) as client:
        Adder(model := Previewed(provider(CHAT, client=client))).run("go")
    assert model.previews[0][0] == vendor.url + vendor.paths[0]


def test_a_preview_shows_no_credentials(vendor, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://ann:hunter2@127.0.0.1:1/v1")
    url, body = provider(CHAT, extra_body={"api_key": vendor.key}).preview(REQUEST)
    assert (url, body["api_key"]) == ("http://127.0.0.1:1/v1/chat/completions", "[redacted]")


@pytest.mark.parametrize(
    ("spec", "url"),
    [
        (MESSAGES, "https://api.anthropic.com/v1/messages"),
        ("local", "http://127.0.0.1:PORT/v1/chat/completions"),
        ("local:acme/chat", "http://127.0.0.1:PORT/v1/chat/completions"),
        ("local:gone.gguf", "http://127.0.0.1:PORT/v1/chat/completions"),
    ],
)
def test_a_preview_needs_no_key_connection_or_download(monkeypatch, tmp_path, spec, url):
    monkeypatch.setenv("KAJI_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(socket, "getaddrinfo", pytest.fail)
    monkeypatch.setattr(socket.socket, "connect", pytest.fail)
    model = provider(spec)
    assert isinstance(model, Previewing) and isinstance(model, Bounded)
    shown, body = model.preview(REQUEST)
    assert (shown, list(tmp_path.iterdir())) == (url, [])
    assert "Be brief." in json.dumps(body)


@pytest.mark.parametrize(
    ("spec", "tokens"),
    [
        ("anthropic:claude-sonnet-4-5-20250929", 200_000),
        ("kimi:moonshot-v1-8k", 8192),
        ("openai-chat:our-own", None),
        ("ollama:qwen3:8b", None),
        ("local", 8192 - 512),
        ("local:acme/chat", 16_384 - 4096),
    ],
)
def test_the_context_window(spec, tokens):
    assert provider(spec).context_tokens() == tokens
