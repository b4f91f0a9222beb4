"""Each vendor as its own docs and source describe it."""

import base64
import json
import struct
import threading
import zlib

import pytest

import kaji_nb
from kaji_nb.providers.resolve import resolve
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.runtime.provider import Message, Request
from tests.integrations.web import Web
from tests.support.vendor import Call, Raw, Thinking, Vendor, sse
from tests.support.vendor_agents import CHAT, MESSAGES, RESPONSES, Adder, chunk, each_format, notices, sent
from tests.support.vendor_messages import Messages
from tests.support.vendor_script import USAGE, Answer

CLAUDE_BY_ROUTER = "openrouter:anthropic/claude-sonnet-4.6"


@pytest.fixture(autouse=True)
def all_vendors(vendor, monkeypatch):
    for name in ("OPENROUTER", "DEEPSEEK", "GEMINI", "XAI", "GROQ", "MISTRAL"):
        monkeypatch.setenv(f"{name}_BASE_URL", f"{vendor.url}/v1")
    monkeypatch.setattr("kaji_nb.providers.client.ollama._warned", set())


def claude_says(text):
    return list(Messages({"model": "m"}).stream(Answer((text,), None, USAGE)))


def test_a_refused_turn_is_explained_and_left_out_of_later_requests(vendor):
    details = {"type": "refusal", "category": "cyber", "explanation": "It looks like malware."}
    vendor.answer("Hello.")
    vendor.answer(Call("add", {"a": 7001}))
    vendor.raw({"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}})
    vendor.answer("4")
    agent = Adder(MESSAGES)
    agent.run("Good morning")
    said = notices(agent.run("TRIGGER"))
    assert "cyber: It looks like malware." in said and "leave this turn out" in said
    assert agent.run("2+2?").text == "4"
    assert "Good morning" in sent(vendor) and "TRIGGER" not in sent(vendor) and "7001" not in sent(vendor)
    assert len(agent.session().turns) == 3


@pytest.fixture
def ollama(monkeypatch):
    with Web() as web:
        monkeypatch.setenv("OLLAMA_HOST", web.url)
        yield web


def loaded(context):
    return {
        "models": [
            {"name": "other:1b", "context_length": 9},
            {"name": "qwen3:latest", "context_length": context},
        ]
    }


def completion(tokens):
    usage = {"prompt_tokens": tokens, "completion_tokens": 1}
    return {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}], "usage": usage}


def test_ollama_is_asked_for_its_context_and_a_small_one_is_named_once(ollama):
    for reply in ({"models": []}, {"done": True}, loaded(4096), completion(50), loaded(4096), completion(60)):
        ollama.reply(reply)
    provider = resolve("ollama:qwen3", ModelSettings())
    first, second = (notices(Adder(provider).run("hi")) for _ in range(2))
    assert "OLLAMA_CONTEXT_LENGTH=64000 ollama serve" in first and not second
    assert provider.context_tokens() == 3072
    assert [seen.path for seen in ollama.seen[:3]] == ["/api/ps", "/api/generate", "/api/ps"]
    assert json.loads(ollama.seen[1].body) == {"model": "qwen3"}


def test_ollama_never_cuts_a_request_in_silence(ollama):
    for reply in (loaded(4096), loaded(4096), completion(4096)):
        ollama.reply(reply)
    assert Adder("ollama:qwen3").fails("word " * 20_000).overflow
    assert "may have been dropped" in notices(Adder("ollama:qwen3").run("1 2 " * 3_000))


@pytest.mark.parametrize("spec", [MESSAGES, CLAUDE_BY_ROUTER])
def test_map_writes_its_prompt_to_the_cache_once(vendor, monkeypatch, tmp_path, spec):
    monkeypatch.chdir(tmp_path)
    begun, reads, respond, overtaken = set(), [], vendor._respond, threading.Event()

    def caching(path, headers, body):
        """An entry can be read once the response that writes it has begun."""
        blocks = body["messages"][-1]["content"]
        assert "cache_control" not in body and ["cache_control" in block for block in blocks] == [True, False]
        reads.append(blocks[0]["text"] in begun)
        response = respond(path, headers, body)

        if len(reads) > 1:
            overtaken.set()

        def pieces():
            overtaken.wait(0.3)  # The first response is slow to begin.
            begun.add(blocks[0]["text"])
            yield from response.pieces

        return Raw(pieces())

    monkeypatch.setattr(vendor, "_respond", caching)
    for _ in range(20):
        vendor.answer("spam")
    kaji_nb.map([f"row {n}" for n in range(20)], "Is this spam?", model=spec)
    assert (begun, reads) == ({"Is this spam?"}, [False] + [True] * 19)
    assert vendor.connection_count > 1


@pytest.mark.parametrize(("spec", "marks"), [(CLAUDE_BY_ROUTER, True), ("openrouter:openai/gpt-5.5", False)])
def test_openrouter_is_asked_to_cache_claude(vendor, spec, marks):
    vendor.answer("ok")
    Adder(spec).run("hi")
    assert ("cache_control" in vendor.requests[0]) == marks


@pytest.mark.parametrize(
    ("spec", "counts", "price", "cost"),
    [
        ("openrouter:x/unlisted", {"cost": 0.5}, None, 0.5),
        (
            CLAUDE_BY_ROUTER,
            {"cost": 0.5, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}},
            None,
            2.5,
        ),
        (CLAUDE_BY_ROUTER, {"cost": 0.5}, {"input": 1, "output": 1}, 0.00011),
        (CLAUDE_BY_ROUTER, {"cost": "much"}, None, 0.00045),
        ("openai-chat:unlisted", {"cost": 0.5}, None, None),
    ],
)
def test_what_openrouter_charged_comes_before_the_list(vendor, spec, counts, price, cost):
    vendor.raw(
        chunk("stop", content="ok") | {"usage": {"prompt_tokens": 100, "completion_tokens": 10, **counts}}
    )
    assert Adder(spec, price=price).run("hi").cost == cost


@pytest.mark.parametrize(
    ("spec", "marker", "complaint", "then"),
    [
        (
            MESSAGES,
            "disabled",
            'send "thinking": {"type": "between_tools"} instead of {"type": "disabled"}',
            "between_tools",
        ),
        (MESSAGES, "disabled", '"thinking.type.disabled" is not supported for this model', '"effort": "low"'),
        (
            RESPONSES,
            "'none'",
            "Unsupported value: 'none' is not supported with this model",
            '"effort": "low"',
        ),
        ("xai:grok-4.6", "'none'", "Invalid reasoning_effort", '"reasoning_effort": "low"'),
        ("deepseek:m", "'none'", "unknown variant `none`", '"thinking": {"type": "disabled"}'),
    ],
)
def test_effort_none_gets_as_little_thinking_as_the_model_allows(vendor, spec, marker, complaint, then):
    vendor.rules.append(lambda body: marker in str(body) and complaint)
    vendor.answer("ok")
    turn = Adder(spec, effort="none").run("hi")
    assert then in sent(vendor)
    assert ("effort low" in notices(turn)) == ("low" in then)


@each_format
def test_effort_none_is_left_out_for_a_model_that_takes_no_effort(vendor, spec):
    vendor.rules.append(
        lambda body: ("effort" in str(body) or "thinking" in body) and "does not support thinking"
    )
    vendor.answer("ok")
    said = notices(Adder(spec, effort="none").run("hi"))
    assert "left out" in said and "low" not in said


def quota(id):
    return {
        "message": "You exceeded your quota. Please retry in 1ms",
        "details": [{"violations": [{"quotaId": id}]}],
    }


@pytest.mark.parametrize(
    ("status", "error", "said"),
    [
        (429, {"message": "Limit", "details": {"error_code": "enforced_spend_limit_reached"}}, "spend_limit"),
        (400, {"message": "You have reached your specified API usage limits."}, "spending limit"),
        (
            429,
            quota("GenerateRequestsPerDayPerProject-FreeTier"),
            "quota GenerateRequestsPerDayPerProject-FreeTier",
        ),
        (429, {"message": "Quota exceeded for metric: x, limit: 0. Please retry in 45s"}, "used up"),
        (429, {"message": "Your team has either used all available credits or"}, "out of credit"),
    ],
)
def test_a_spent_quota_is_not_waited_for(vendor, status, error, said):
    vendor.raw(json.dumps({"error": error}).encode(), status=status)
    failure = Adder(CHAT).fails()
    assert said in str(failure) and failure.lasting and len(vendor.requests) == 1


def test_a_quota_for_the_minute_is(vendor):
    vendor.raw(json.dumps([{"error": quota("GenerateRequestsPerMinutePerProject")}]).encode(), status=429)
    vendor.answer("ok")
    assert Adder("gemini:m").run("hi").text == "ok"


@pytest.mark.parametrize(("spec", "status"), [(CHAT, 429), ("groq:m", 413)])
def test_one_request_over_the_allowance_is_an_overflow(vendor, spec, status):
    vendor.fail(status, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 342389")
    error = Adder(spec).fails()
    assert (error.overflow, error.retryable, len(vendor.requests)) == (True, False, 1)
    assert "tokens a minute that your plan" in str(error)


@pytest.mark.parametrize(
    "complaint",
    [
        "In context=('properties', 'ids'), array schema missing items.",
        "function_declarations[0]: items: missing field.",
    ],
)
def test_an_array_is_given_items_on_demand(vendor, complaint):
    tool = kaji_nb.Tool(
        "find", "", {"type": "object", "properties": {"ids": {"type": "array"}}}, print, risk="read"
    )
    vendor.rules.append(lambda body: "{'type': 'array'}" in str(body) and complaint)
    vendor.answer("ok")
    Adder(CHAT, tools=[tool]).run("hi")
    assert '"items": {"type": "string"}' in sent(vendor)


def test_claude_streams_arguments_eagerly_and_broken_ones_never_run(vendor):
    vendor.answer(Call("add", '{"a": 1,, }'))
    vendor.answer("ok")
    agent = Adder(MESSAGES)
    agent.run("hi")
    assert vendor.requests[0]["tools"][0]["eager_input_streaming"] is True and not agent.ran
    vendor.rules.append(lambda body: "eager" in str(body) and "tools.0.eager_input_streaming: Extra inputs")
    vendor.answer("ok")
    assert agent.run("hi").text == "ok"


@pytest.mark.parametrize(("spec", "echoed"), [("deepseek:m", True), (CHAT, False)])
def test_deepseek_gets_back_the_thinking_of_plain_turns(vendor, spec, echoed):
    vendor.raw(chunk(reasoning_content="I ponder."), chunk("stop", content="Hello."))
    vendor.answer(Thinking("Again."), "ok")
    agent = Adder(spec)
    agent.run("hi")
    agent.run("again")
    assert ("I ponder." in sent(vendor)) == echoed


def test_mistral_gets_no_user_message_straight_after_a_result(monkeypatch):
    monkeypatch.delenv("MISTRAL_BASE_URL")
    messages = [Message("user", "hi"), Message("tool", "3", tool_call_id="a"), Message("user", "and?")]
    _, body = resolve("mistral:m", ModelSettings(), needs_key=False).preview(Request("", messages))
    assert [message["role"] for message in body["messages"]] == ["user", "tool", "assistant", "user"]


def amazon_frame(event):
    fields = {":message-type": "event", ":event-type": "chunk", ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    start = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = start + struct.pack(">I", zlib.crc32(start)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


@pytest.fixture
def cloud(monkeypatch, tmp_path):
    """Its credentials are all given, so that no SDK goes looking for any."""
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-made-up-secret")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    with Web() as web:
        yield web


@pytest.mark.parametrize("kind", ["AnthropicBedrock", "AsyncAnthropicBedrock"])
def test_a_bedrock_client_streams_in_amazons_frames(cloud, kind):
    import anthropic

    frames = b"".join(map(amazon_frame, claude_says("From Amazon.")))
    cloud.reply(frames, headers={"Content-Type": "application/vnd.amazon.eventstream"})
    client = getattr(anthropic, kind)(base_url=cloud.url)
    assert Adder("anthropic:m", client=client).run("hi").text == "From Amazon."
    assert cloud.seen[0].path == "/model/m/invoke-with-response-stream"


@pytest.mark.parametrize(
    ("token", "signed"), [("", "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE"), ("a-token", "Bearer a-token")]
)
def test_bedrock_takes_a_token_or_signs(cloud, monkeypatch, token, signed):
    monkeypatch.setenv("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", f"{cloud.url}/anthropic")
    if token:
        monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", token)
    cloud.reply(b"".join(map(sse, claude_says("ok"))))
    turn = Adder("bedrock:anthropic.claude-sonnet-4-6").run("hi")
    (seen,) = cloud.seen
    assert (turn.text, seen.path) == ("ok", "/anthropic/v1/messages")
    assert seen.headers["authorization"].startswith(signed) and Vendor.key not in str(seen.headers)


def test_vertex_uses_googles_default_credentials(cloud, monkeypatch):
    from google.oauth2.credentials import Credentials

    login = Credentials("a-google-token")
    monkeypatch.setattr(login, "refresh", lambda request: None)
    monkeypatch.setattr("google.auth.default", lambda *_, **__: (login, "ours"))
    monkeypatch.setenv("ANTHROPIC_VERTEX_PROJECT_ID", "ours")
    monkeypatch.setenv("CLOUD_ML_REGION", "europe-west1")
    assert resolve("vertex:m", ModelSettings()).info.host == "europe-west1-aiplatform.googleapis.com"
    monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", f"{cloud.url}/v1")
    cloud.reply(b"".join(map(sse, claude_says("ok"))))
    turn = Adder("vertex:claude-sonnet-4-6").run("hi")
    (seen,) = cloud.seen
    models = "/v1/projects/ours/locations/europe-west1/publishers/anthropic/models"
    assert (turn.text, seen.path) == ("ok", f"{models}/claude-sonnet-4-6:streamRawPredict")
    assert seen.headers["authorization"] == "Bearer a-google-token" and Vendor.key not in str(seen.headers)


@each_format
@pytest.mark.parametrize("id", [1234567890123456789, -(10**30)])
def test_a_large_integer_reaches_the_tool_and_the_history_exactly(vendor, spec, id):
    got = []

    @kaji_nb.tool(risk="write")
    def fetch(id: int) -> None:
        """Fetch a row."""
        got.append(id)

    vendor.answer(Call("fetch", {"id": id}))
    vendor.answer("ok")
    turn = Adder(spec, tools=[fetch], approve=lambda call: call.arguments == {"id": id}).run("hi")
    assert got == [id] and f": {id}}}" in sent(vendor)
    assert [event.tool_args for event in turn.events if hasattr(event, "tool_args")] == [{"id": str(id)}] * 2
