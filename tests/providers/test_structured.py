"""Typed answers on the wire."""

import copy
import json
from dataclasses import replace

import jsonschema_rs
import pytest

import kaji_nb
from kaji_nb.providers.schemas import for_anthropic, for_openai
from kaji_nb.providers.vendors import VENDORS
from kaji_nb.runtime.typed import AnswerType
from tests.runtime.answer_types import CASES, Score, each_type
from tests.support.vendor import Call, Thinking
from tests.support.vendor_agents import CHAT, MESSAGES, RESPONSES, Adder, each_format

OPEN_SHAPES = {"tuple", "dict", "any"}


def format_of(body):
    config = body.get("text") or body.get("output_config") or {}
    return config.get("format") or body.get("response_format", {}).get("json_schema")


@each_type
def test_strict_mode_is_used_where_openais_sdk_would_change_nothing(case):
    from openai.lib._pydantic import _ensure_strict_json_schema

    kind, text, _ = CASES[case]
    format = for_openai(AnswerType(kind).schema)
    assert format["strict"] == (case not in {*OPEN_SHAPES, "typed-dict", "infinite-default"})
    jsonschema_rs.validate(format["schema"], json.loads(text))
    if format["strict"]:
        schema = copy.deepcopy(format["schema"])
        assert _ensure_strict_json_schema(schema, path=(), root=schema) == format["schema"]


@each_type
def test_anthropic_gets_only_schemas_that_its_sdk_would_not_change(case):
    from anthropic import transform_schema

    kind, text, _ = CASES[case]
    format = for_anthropic(AnswerType(kind).schema)
    assert (format is None) == (case in {*OPEN_SHAPES, "recursive"})
    if format:
        assert transform_schema(format["schema"]) == format["schema"]
        jsonschema_rs.validate(format["schema"], json.loads(text))


@each_format
def test_every_type_can_be_sent(vendor, spec):
    for kind, text, value in CASES.values():
        vendor.answer(text)
        assert kaji_nb.Agent(spec).run("go", type=kind).value == value


def test_the_fields_of_each_format(vendor):
    for spec in (CHAT, RESPONSES, MESSAGES):
        vendor.answer("1")
        kaji_nb.Agent(spec, effort="low").run("go", type=int)
    chat, responses, messages = vendor.requests
    schema = {
        "type": "object",
        "properties": {"value": {"type": "integer"}},
        "required": ["value"],
        "additionalProperties": False,
    }
    named = {"name": "answer", "schema": schema, "strict": True}
    assert chat["response_format"] == {"type": "json_schema", "json_schema": named}
    assert responses["text"] == {"format": {"type": "json_schema", **named}}
    assert messages["output_config"] == {"effort": "low", "format": {"type": "json_schema", "schema": schema}}


@each_format
@pytest.mark.parametrize("at_vendor", [False, True])
def test_a_schema_never_keeps_a_model_from_calling_tools_first(vendor, monkeypatch, spec, at_vendor):
    if at_vendor:
        row = VENDORS[prefix := spec.partition(":")[0]]
        monkeypatch.setitem(VENDORS, prefix, replace(row, url=vendor.env[row.url_variable]))
    vendor.answer(Thinking("Add."), Call("add", {"a": 2, "b": 2}))
    vendor.answer("Four stars!")
    vendor.answer('{"stars": 4}')
    assert Adder(spec).run("go", type=Score).value == Score(stars=4)
    assert [bool(format_of(body)) for body in vendor.requests] == [at_vendor, at_vendor, True]
    none = {"type": "none"} if spec == MESSAGES else "none"
    assert [body.get("tool_choice") for body in vendor.requests] == [None, None, none]


@each_format
def test_a_repair_without_tools_sends_no_tool_choice(vendor, spec):
    vendor.answer("many")
    vendor.answer("3")
    assert (kaji_nb.Agent(spec).run("go", type=int).value, vendor.refusals) == (3, [])


@each_format
@pytest.mark.parametrize(
    ("complaint", "tries_another"),
    [
        ("'response_format' of type 'json_schema' is not supported with this model.", False),
        ("This response_format type is unavailable now", False),
        ("output_config: Extra inputs are not permitted", False),
        ("Invalid schema for response_format 'answer': 'format' is not permitted.", True),
        ("Failed to parse grammar", True),
    ],
)
def test_a_refused_schema_is_left_out_from_then_on(vendor, spec, complaint, tries_another):
    vendor.rules.append(lambda body: format_of(body) and complaint)
    for kind, refusals in ((int, 1), (int, 1), (float, 1 + tries_another)):
        vendor.answer("1")
        assert kaji_nb.Agent(spec, retries=0).run("go", type=kind).value == 1
        assert len(vendor.refusals) == refusals


@each_format
def test_a_refused_tool_choice_is_left_out(vendor, spec):
    vendor.rules.append(lambda body: "tool_choice" in body and "tool_choice must be 'auto'")
    vendor.answer("many")
    vendor.answer("3")
    assert Adder(spec).run("go", type=int).value == 3
