"""Images in all formats, and servers that refuse part of a request."""

import base64
from dataclasses import replace
from typing import Literal

import pydantic
import pytest

import kaji_nb
from tests.support.vendor import Call
from tests.support.vendor_agents import CHAT, MESSAGES, RESPONSES, Adder, each_format, history, notices, sent

PNG = b"\x89PNG\r\n\x1a\n" + b"pixels"
ENCODED = base64.b64encode(PNG).decode()
BLOCKS = {
    CHAT: f'{{"type": "image_url", "image_url": {{"url": "data:image/png;base64,{ENCODED}"}}}}',
    RESPONSES: f'{{"type": "input_image", "image_url": "data:image/png;base64,{ENCODED}", "detail": "auto"}}',
    MESSAGES: f'"image", "source": {{"type": "base64", "media_type": "image/png", "data": "{ENCODED}"}}',
}


@kaji_nb.tool(risk="read")
def plot(context: kaji_nb.ToolContext, fail: bool = False) -> str:
    """Draw."""
    context.display({"image/png": ENCODED})
    if fail:
        raise kaji_nb.ToolError("No axes")
    return "drawn"


def refuse(vendor, marker, complaint):
    vendor.rules.append(lambda body: marker in str(body) and complaint)


@each_format
def test_images_in_prompts_and_in_results(vendor, spec):
    vendor.answer(Call("plot"), Call("plot", {"fail": True}), Call("add"))
    vendor.answer("Seen.")
    assert Adder(spec, tools=[plot]).run("Look", images=[PNG]).value == "Seen."
    assert (sent(vendor).count(BLOCKS[spec]), vendor.refusals) == (3, [])


@each_format
def test_an_answer_given_without_the_attached_image_is_no_value(vendor, spec):
    refuse(vendor, ENCODED, "This model does not support image input")
    vendor.answer("0")
    turn = Adder(spec).run("What is the total?", images=[PNG])
    assert (turn.text, turn.value) == ("0", None) and "attachment" in turn.shortfall


@each_format
def test_a_refused_image_is_left_out_and_the_user_is_told_once(vendor, spec):
    refuse(vendor, ENCODED, "This model does not support image input")
    vendor.answer(Call("plot"))
    vendor.answer("Blind.")
    vendor.answer("Still here.")
    agent = Adder(spec, tools=[plot])
    assert "refused an image" in notices(agent.run("Draw"))
    assert "An image was left out" in sent(vendor)
    later = agent.run("And now?")
    assert (later.value, notices(later), len(vendor.refusals)) == ("Still here.", "", 1)


def test_one_bad_image_does_not_blind_the_model(vendor):
    vendor.fail(500, "Could not process image")
    vendor.answer("Blind.")
    vendor.answer("Seen.")
    agent = Adder(MESSAGES, retries=0)
    agent.run("Look", images=[PNG + b"damaged"])
    assert notices(agent.run("Look", images=[PNG])) == ""
    assert BLOCKS[MESSAGES] in sent(vendor)


@each_format
def test_a_model_without_tools_says_so_and_works_without_them(vendor, spec):
    vendor.answer(Call("add", {"a": 41, "b": 1}))
    vendor.answer("Done.")
    agent = Adder(spec)
    agent.run("go")
    for marker in ("'tools'", "tool_call", "function_call", "tool_use"):
        refuse(vendor, marker, "gemma does not support tools")
    assert "--no-tools" in str(agent.fails())
    agent._runtime.tools = {}
    vendor.answer("It was 42.")
    assert agent.run("What was it?").value == "It was 42."
    assert "[add returned] 42" in sent(vendor)


@pytest.mark.parametrize(
    ("spec", "marker", "complaint", "settings"),
    [
        (CHAT, "stream_options", "Unrecognized request argument supplied: stream_options", {}),
        (
            CHAT,
            "'max_tokens'",
            "'max_tokens' is not supported. Use 'max_completion_tokens'.",
            {"max_tokens": 9},
        ),
        (CHAT, "'system'", "System role not supported", {}),
        (CHAT, "'system'", "'messages[0].role' does not support 'system' with this model.", {}),
        (CHAT, "'content': None", "messages.2.content: Input should be a valid string", {}),
        (CHAT, "stream_options", "Extra inputs are not permitted", {}),
        (CHAT, "additionalProperties", 'Unknown name "additionalProperties" at tools[0]', {}),
        (RESPONSES, "strict", "Unknown parameter: tools[0].strict", {}),
        (MESSAGES, "20000", "max_tokens: 20000 > 8192, which is the maximum allowed", {}),
        (MESSAGES, "20000", "'max_tokens' is too large. The maximum context length is 8192", {}),
        (CHAT, "call_1", "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9.", {}),
        (RESPONSES, "'auto'", "Your organization must be verified to generate reasoning summaries.", {}),
        (RESPONSES, "include", "Encrypted content is not supported with this model.", {}),
        (MESSAGES, "cache_control", "cache_control: Extra inputs are not permitted", {}),
        (MESSAGES, "adaptive", "adaptive thinking is not supported on this model", {"effort": "low"}),
    ],
)
def test_what_a_server_refuses_is_learnt_once(vendor, spec, marker, complaint, settings):
    refuse(vendor, marker, complaint)
    vendor.answer(Call("add"))
    for _ in range(2):
        vendor.answer("ok")
        turn = Adder(spec, system="Be brief.", retries=0, **settings).run("go")
        assert (turn.value, notices(turn)) == ("ok", "")
    assert vendor.refusals == [complaint] and "Be brief." in sent(vendor)


def test_plain_tool_schemas_keep_their_shape(vendor):
    class Node(pydantic.BaseModel):
        kind: Literal["leaf"]
        children: "list[Node] | None" = None

    @kaji_nb.tool(risk="read")
    def walk(root: Node) -> None:
        """Walk."""

    refuse(vendor, "$ref", 'Unknown name "$ref"')
    vendor.answer("ok")
    Adder(CHAT, tools=[walk]).run("hi")
    assert vendor.requests[-1]["tools"][1]["function"]["parameters"]["properties"]["root"]["properties"] == {
        "kind": {"type": "string", "enum": ["leaf"]},
        "children": {"type": "array", "items": {"type": "object"}},
    }


def test_a_passing_failure_teaches_nothing(vendor, quick_retries):
    vendor.fail(500, "An unexpected system error occurred while processing your message")
    vendor.answer("ok")
    Adder(CHAT).run("hi")
    assert vendor.requests[0] == vendor.requests[1]


def test_a_template_that_needs_roles_to_alternate(vendor):
    def alternating(body):
        roles = [message["role"] for message in history(body)]
        return "user user" in " ".join(roles) and "Conversation roles must alternate user/assistant"

    vendor.rules.append(alternating)
    vendor.answer()
    vendor.answer("ok")
    agent = Adder(CHAT)
    assert [agent.run(prompt).text for prompt in ("a", "b")] == ["", "ok"]


@each_format
def test_a_refused_temperature_is_left_out_with_a_notice(vendor, spec):
    refuse(vendor, "temperature", "invalid temperature: only 1 is allowed for this model")
    vendor.answer("ok")
    assert "temperature" in notices(Adder(spec, temperature=0.2).run("hi"))


@each_format
def test_a_refused_effort_is_left_out_with_a_notice(vendor, spec):
    refuse(vendor, "effort", "This model does not support the effort parameter")
    vendor.answer("ok")
    assert "this effort" in notices(Adder(spec, effort="low").run("hi"))


def test_a_tool_schema_without_properties_is_given_them_on_demand(vendor):
    refuse(vendor, "'parameters': {'type': 'object'}", "In context=(), object schema missing properties")
    vendor.answer("ok")
    Adder(CHAT, tools=[replace(plot, parameters={"type": "object"})]).run("hi")
    assert vendor.requests[1]["tools"][1]["function"]["parameters"] == {"type": "object", "properties": {}}


def test_a_remedy_that_does_not_help_is_not_kept(vendor):
    refuse(vendor, "", "stream_options or something else is wrong")
    assert "something else" in str(Adder(CHAT).fails())
    assert len(vendor.requests) == 2
    vendor.rules.clear()
    vendor.answer("ok")
    assert Adder(CHAT).run("hi").usage.input == 100


@each_format
@pytest.mark.parametrize(
    ("name", "refused", "taken"), [("temperature", 0.25, 0.75), ("effort", "xhigh", "low")]
)
def test_only_the_refused_value_of_a_setting_is_left_out_later(vendor, spec, name, refused, taken):
    refuse(vendor, repr(refused), f"This {name} is not supported")
    for value in (refused, taken, refused):
        vendor.answer("ok")
        Adder(spec, **{name: value}).run("hi")
    assert [repr(taken) in repr(body) for body in vendor.requests] == [False, False, True, False]
