"""Specs, settings, and where each key goes. Nothing here connects to a vendor."""

import re

import httpx2
import openai
import pytest

from kaji_nb.providers.resolve import resolve
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.providers.vendors import VENDORS
from kaji_nb.runtime.provider import ProviderError
from tests.support.manual import examples_of, page, released
from tests.support.vendor import Call, Thinking
from tests.support.vendor_agents import CHAT, MESSAGES, RESPONSES, Adder, each_format

ROUTES = {
    "openai": ("https://api.openai.com/v1/responses", "OPENAI_API_KEY"),
    "openai-chat": ("https://api.openai.com/v1/chat/completions", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY"),
    "azure": ("https://ours.openai.azure.com/openai/v1/responses", "AZURE_OPENAI_API_KEY"),
    "ollama": ("http://127.0.0.1:11434/v1/chat/completions", "OLLAMA_API_KEY"),
    "gemini": ("https://generativelanguage.googleapis.com/v1beta/openai/chat/completions", "GEMINI_API_KEY"),
    "openrouter": ("https://openrouter.ai/api/v1/chat/completions", "OPENROUTER_API_KEY"),
    "deepseek": ("https://api.deepseek.com/chat/completions", "DEEPSEEK_API_KEY"),
    "kimi": ("https://api.moonshot.ai/v1/chat/completions", "MOONSHOT_API_KEY"),
    "groq": ("https://api.groq.com/openai/v1/chat/completions", "GROQ_API_KEY"),
    "mistral": ("https://api.mistral.ai/v1/chat/completions", "MISTRAL_API_KEY"),
    "xai": ("https://api.x.ai/v1/chat/completions", "XAI_API_KEY"),
    "bedrock": ("https://bedrock-mantle.eu-west-1.api.aws/anthropic/v1/messages", "AWS_BEARER_TOKEN_BEDROCK"),
}


@pytest.fixture
def bare(monkeypatch):
    """No keys or addresses are set, and requests land in the list that this returns."""
    requests = []

    def record(request):
        requests.append(request)
        return httpx2.Response(418)

    async def pool(http, url):
        return httpx2.AsyncClient(transport=httpx2.MockTransport(record))

    monkeypatch.setattr("kaji_nb.providers.client.transport._pool", pool)
    for row in VENDORS.values():
        for name in (row.url_variable, *row.key_variables):
            monkeypatch.delenv(name, raising=False)
    return requests


def refusal(spec, **settings):
    with pytest.raises(ProviderError) as caught:
        resolve(spec, ModelSettings(**settings))
    assert (caught.value.code, caught.value.action) == ("PROVIDER_CONFIG_ERROR", "configure")
    return str(caught.value)


@pytest.mark.parametrize("prefix", ROUTES)
def test_each_key_goes_to_its_own_vendor_alone(bare, monkeypatch, prefix):
    for name in ("OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", *(key for _, key in ROUTES.values())):
        monkeypatch.setenv(name, f"value-of-{name}")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://ours.openai.azure.com/")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    if "openai" not in prefix:
        monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: value-of-other\nX-Team: value-of-team")
    url, key = ROUTES[prefix]
    agent = Adder(f"{prefix}:some/model:7b")
    agent.fails()
    (request,) = [request for request in bare if request.method == "POST"]
    assert (str(request.url), request.headers["authorization"]) == (url, f"Bearer value-of-{key}")
    assert b'"some/model:7b"' in request.content
    carried = set(re.findall(r"value-of-(\w+)", " ".join(request.headers.values())))
    assert carried == ({key, "OPENAI_ORG_ID"} if "openai" in prefix else {key})
    assert agent._runtime.provider.info.host == request.url.netloc.decode()


@pytest.mark.parametrize("spec", [CHAT, RESPONSES, MESSAGES, "ollama:qwen3"])
def test_a_keyless_server_needs_no_key(vendor, monkeypatch, spec):
    monkeypatch.setenv("OLLAMA_HOST", vendor.url.removeprefix("http://"))
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    if spec != "ollama:qwen3":
        monkeypatch.delenv("OPENAI_API_KEY")
    vendor.answer("ok")
    assert Adder(spec).run("hi").value == "ok"
    assert not {"authorization", "x-api-key"} & set(vendor.headers[0])
    vendor.fail(401, "Unauthorized")
    assert "wants a key" in str(Adder(spec).fails())


@pytest.mark.parametrize(
    ("spec", "variable", "value", "url"),
    [
        ("ollama:m", "OLLAMA_HOST", "box", "http://box:11434/v1/chat/completions"),
        ("ollama:m", "OLLAMA_HOST", "https://box/v1/", "https://box/v1/chat/completions"),
        ("azure:m", "AZURE_OPENAI_ENDPOINT", "https://box/openai/v1/", "https://box/openai/v1/responses"),
        ("azure:m", "AZURE_OPENAI_ENDPOINT", "https://box/?api-version=1", "https://box/openai/v1/responses"),
        ("groq:m", "GROQ_BASE_URL", "https://box", "https://box/openai/v1/chat/completions"),
        (CHAT, "OPENAI_BASE_URL", "https://box/d/chat/completions?v=1", "https://box/d/chat/completions?v=1"),
        (MESSAGES, "ANTHROPIC_BASE_URL", "https://box/d?v=1", "https://box/d/v1/messages?v=1"),
        (MESSAGES, "ANTHROPIC_BASE_URL", "https://box/v1", "https://box/v1/messages"),
        (CHAT, "OPENAI_BASE_URL", " https://box/api/chat/completions\n", "https://box/api/chat/completions"),
    ],
)
def test_addresses_as_people_write_them(bare, monkeypatch, spec, variable, value, url):
    monkeypatch.setenv(variable, value)
    Adder(spec).fails()
    assert str(bare[-1].url) == url


def test_credentials_in_an_address_are_not_shown(bare, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://me:a-long-password@box:8443/v1")
    agent = Adder(CHAT)
    assert agent._runtime.provider.info.host == "box:8443"
    assert "password" not in str(agent.fails())


@pytest.mark.parametrize(
    ("spec", "environment", "said"),
    [
        ("gpt-5.5", {}, "VENDOR:NAME with one of openai, openai-chat, anthropic"),
        ("gpt-4o", {}, "Did you mean openai:gpt-4o?"),
        ("claude-sonnet-5-5", {}, "Did you mean anthropic:claude-sonnet-5-5?"),
        ("qwen3:8b", {}, "Did you mean ollama:qwen3:8b?"),
        ("openai:x", {}, 'import getpass, os; os.environ["OPENAI_API_KEY"] = getpass.getpass()'),
        ("bedrock:x", {}, "AWS_REGION names no region"),
        ("vertex:x", {"CLOUD_ML_REGION": "eu"}, "ANTHROPIC_VERTEX_PROJECT_ID is not set"),
        (None, {"OPENAI_BASE_URL": "http://box/v1", "ANTHROPIC_API_KEY": "a-key"}, "-m openai-chat:NAME"),
        (None, {"OLLAMA_HOST": "box", "OPENAI_API_KEY": "a-key"}, "OLLAMA_HOST names a server"),
        ("antropic:x", {}, "Did you mean anthropic:x?"),
        ("openai:", {}, "names no model"),
        ("deepseek:x", {"OPENAI_API_KEY": "meant-for-another"}, "DEEPSEEK_API_KEY is not set"),
        ("azure:x", {}, "AZURE_OPENAI_ENDPOINT is not set"),
        ("openai:x", {"OPENAI_BASE_URL": "localhost:8000"}, "OPENAI_BASE_URL is not an http or https URL"),
        ("openai:x", {"OPENAI_BASE_URL": "http://box:port"}, "OPENAI_BASE_URL is not an http or https URL"),
        ("openai:x", {"OPENAI_API_KEY": "“sk-pasted”"}, "Copy the key again"),
    ],
)
def test_bad_specs(bare, monkeypatch, spec, environment, said):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert said in refusal(spec)


@pytest.mark.parametrize(
    "setting",
    [
        {"max_tokens": 0},
        {"temperature": "warm"},
        {"effort": 3},
        {"retries": -1},
        {"stream": "no"},
        {"read_timeout": 0},
        {"price": {"input": 1}},
        {"price": {"input": 1, "output": float("nan")}},
        {"headers": {"X-Key": "two\nlines"}},
        {"extra_body": {"seed": object()}},
        {"client": "sk-123"},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_bad_settings(bare, setting):
    assert f"`{next(iter(setting))}`" in refusal("ollama:m", **setting)


def test_a_remote_agent_is_named_by_its_url():
    info = resolve("a2a:http://127.0.0.1:1/agent", ModelSettings()).info
    assert info.is_agent and info.spec.startswith("a2a:http://127.0.0.1:1")
    assert "a2a:URL" in refusal("a2a:") and "a2a:URL" in refusal("nonsense")


def test_a_client_of_the_other_sdk(vendor):
    with openai.OpenAI() as client:
        assert "`anthropic` package" in refusal(MESSAGES, client=client)


def test_with_no_spec_the_key_decides_and_else_the_embedded_model(bare, monkeypatch):
    monkeypatch.setattr("kaji_nb.providers.resolve.find_spec", lambda name: None)
    assert re.search(r"OPENAI_API_KEY.*ollama:NAME.*kaji-nb\[local\]", refusal(None))
    monkeypatch.setattr("kaji_nb.providers.resolve.find_spec", lambda name: object())
    assert resolve(None, ModelSettings()).info.spec.startswith("local")
    for prefix in ("kimi", "deepseek", "openrouter", "gemini", "anthropic", "openai"):
        monkeypatch.setenv(ROUTES[prefix][1], "a-key-of-sorts")
        assert resolve(None, ModelSettings()).info.spec.startswith(f"{prefix}:")


@pytest.mark.parametrize(
    ("spec", "fields"),
    [
        (CHAT, {"max_tokens": 64, "reasoning_effort": "low"}),
        (
            RESPONSES,
            {"max_output_tokens": 64, "reasoning": {"effort": "low", "summary": "auto"}, "store": False},
        ),
        (
            MESSAGES,
            {
                "max_tokens": 64,
                "output_config": {"effort": "low"},
                "thinking": {"type": "adaptive", "display": "summarized"},
                "cache_control": {"type": "ephemeral"},
            },
        ),
    ],
)
def test_settings_reach_the_server(vendor, spec, fields):
    vendor.answer("ok")
    settings = {"effort": "low", "max_tokens": 64, "temperature": 0, "extra_body": {"top_k": 3}}
    Adder(spec, system="Be brief.", headers={"X-Team": "data"}, **settings).run("hi")
    (body,) = vendor.requests
    assert body | fields | {"temperature": 0, "top_k": 3} == body
    assert "Be brief." in str(body) and vendor.headers[0]["x-team"] == "data"


@each_format
def test_nothing_is_sent_that_was_not_set(vendor, spec):
    vendor.answer("ok")
    Adder(spec).run("hi")
    assert not {"temperature", "reasoning_effort", "output_config", "thinking"} & set(vendor.requests[0])


def test_extra_body_merges_and_removes(vendor):
    vendor.answer("ok")
    Adder(RESPONSES, effort="low", extra_body={"reasoning": {"summary": "detailed"}, "include": None}).run(
        "hi"
    )
    assert vendor.requests[0]["reasoning"] == {"effort": "low", "summary": "detailed"}
    assert "include" not in vendor.requests[0]


def test_openai_itself_gets_the_newer_name_of_the_cap(bare, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-of-sorts")
    Adder(CHAT, max_tokens=64).fails()
    assert b'"max_completion_tokens":64' in bare[0].content


MANUAL = page("reference/models.md")
EXAMPLES = examples_of("how-to/models.md", "reference/models.md")
EVERY_EDITION = list(dict.fromkeys(EXAMPLES + released("models")))


def test_the_manual_has_an_example_for_each_vendor():
    assert set(re.findall(r"%kaji -m ([\w-]+):", page("how-to/models.md"))) >= set(VENDORS)
    assert all(f"`{row.url_variable}`" in MANUAL and row.default_model in MANUAL for row in VENDORS.values())


@pytest.mark.parametrize("example", EVERY_EDITION, ids=range(len(EVERY_EDITION)))
def test_the_manuals_examples(vendor, monkeypatch, example):
    """The magics themselves are tested elsewhere. Here each is read as the call that it stands for."""
    for row in VENDORS.values():
        monkeypatch.setenv(row.url_variable, vendor.url)
    for name in re.findall(r"%env (\w+_KEY)=", example):
        monkeypatch.setenv(name, vendor.key)
    if question := re.search(r"%kaji -m (\S+) (.*)", example):
        row = VENDORS[question[1].partition(":")[0]]
        assert set(re.findall(r"%env (\w+)=", example)) <= {row.url_variable, *row.key_variables}
        vendor.answer(Thinking("Look first."), Call("add"))
        vendor.answer("ok")
        assert Adder(question[1]).run(question[2]).value == "ok"
    else:
        vendor.answer("ok")
        exec(example, scope := {})
        assert scope["turn"].value == "ok"
    assert vendor.refusals == []


@pytest.mark.parametrize(
    ("environment", "prefix"),
    [
        ({"GOOGLE_API_KEY": "a-key"}, "gemini"),
        ({"ANTHROPIC_AUTH_TOKEN": "a-key"}, "anthropic"),
        ({"ANTHROPIC_AUTH_TOKEN": "a-key", "DEEPSEEK_API_KEY": "a-key"}, "deepseek"),
        (
            {"OPENAI_API_KEY": "a-key", "ANTHROPIC_API_KEY": "a-key", "ANTHROPIC_BASE_URL": "https://box"},
            "anthropic",
        ),
    ],
)
def test_with_no_spec_a_named_server_comes_first_and_second_keys_last(bare, monkeypatch, environment, prefix):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert resolve(None, ModelSettings()).info.spec.startswith(f"{prefix}:")
