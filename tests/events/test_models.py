import json
import math
import pickle
import re
import typing
from pathlib import Path

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kaji_nb import KajiError, ToolError
from kaji_nb.core import errors
from kaji_nb.events.canonical import MAX_SAFE_INTEGER, canonical
from kaji_nb.events.models import Record
from kaji_nb.events.parsing import EVENT_TYPES, parse_event
from kaji_nb.events.schema import json_schema
from kaji_nb.events.session import Session
from kaji_nb.runtime.provider import ProviderError

DOCS = Path(__file__).parents[2] / "docs"
STORED = {"id": "e", "version": "1.0", "timestamp": 1.5, "session_id": "s", "sequence": 1, "metadata": {}}
CALL = {**STORED, "turn_id": "t", "tool_name": "a", "tool_call_id": "c"}
PUBLISHED = jsonschema_rs.Draft202012Validator(json_schema())

SCALARS = {
    type(None): st.none(),
    bool: st.booleans(),
    int: st.integers(-MAX_SAFE_INTEGER, MAX_SAFE_INTEGER),
    float: st.floats(allow_nan=False, allow_infinity=False),
    str: st.text(st.characters(codec="utf-8"), min_size=1, max_size=8),
}
json_values = st.recursive(
    st.one_of(*SCALARS.values()),
    lambda inner: st.lists(inner) | st.dictionaries(SCALARS[str], inner),
    max_leaves=4,
)


def values_of(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is None:
        if isinstance(hint, type) and issubclass(hint, Record):
            fields = hint.model_fields.items()
            return st.builds(hint, **{name: values_of(field.annotation) for name, field in fields})
        return json_values if hint is typing.Any else SCALARS[hint]
    if origin is typing.Literal:
        return st.sampled_from(arguments)
    if origin is dict:
        return st.dictionaries(SCALARS[str], json_values, max_size=2)
    if origin in (list, tuple):
        return st.lists(values_of(arguments[0]), max_size=2)
    return values_of(arguments[0]) if origin is typing.Annotated else st.one_of(*map(values_of, arguments))


@pytest.mark.parametrize("kind", EVENT_TYPES)
@settings(derandomize=True, database=None, deadline=None, max_examples=12)
@given(st.data())
def test_every_event_survives_json_and_fits_the_published_schema(kind, data):
    event = Session().append(data.draw(values_of(EVENT_TYPES[kind])), "turn")
    stored = json.loads(json.dumps(event.to_json(), allow_nan=False))
    assert parse_event(stored) == event
    PUBLISHED.validate(stored)


def test_an_unknown_type_is_kept_whole():
    data = {**STORED, "type": "vendor.new", "payload": [1], "nothing": None}
    assert parse_event(data).to_json() == data


def test_a_null_result_stays_and_other_nulls_go():
    data = {**CALL, "type": "tool.call.completed", "result": None}
    assert parse_event({**data, "cost_usd": None}).to_json() == data


@pytest.mark.parametrize(
    ("data", "path"),
    [
        ([], "/"),
        ({**STORED, "type": "user.message"}, "/content"),
        ({**STORED, "type": "session.created", "extra": 1}, "/extra"),
        ({**STORED, "type": "session.created", "version": "2.0"}, "/version"),
        ({**CALL, "type": "tool.call.started", "turn_id": None}, "/turn_id"),
        ({**CALL, "type": "tool.call.failed", "error": "x" * 201}, "/error"),
    ],
)
def test_the_parser_and_the_schema_refuse_the_same_events(data, path):
    with pytest.raises(KajiError) as caught:
        parse_event(data)
    assert (caught.value.code, caught.value.path) == ("EVENT_SCHEMA_INCOMPATIBLE", path)
    assert not PUBLISHED.is_valid(data)


def test_a_result_beyond_json_is_incompatible():
    with pytest.raises(KajiError) as caught:
        parse_event({**CALL, "type": "tool.call.completed", "result": [2**53]})
    assert (caught.value.code, caught.value.path) == ("EVENT_SCHEMA_INCOMPATIBLE", "/result")


def test_canonical_json_sorts_by_utf16_and_spells_numbers_as_ecmascript():
    value = {"\uffff": [2.0, -0.0, 1e21, 1e-7, 1e-5], "😀": "é", "9": True, "10": None}
    assert canonical(value) == '{"10":null,"9":true,"😀":"é","\uffff":[2,0,1e+21,1e-7,0.00001]}'


def test_canonical_json_refuses_what_would_not_come_back():
    (cycle := []).append(cycle)
    for value in (math.nan, math.inf, 2**53, "\ud800", {"\ud800": 1}, {1: 2}, cycle, {1}):
        with pytest.raises(KajiError) as caught:
            canonical(value)
        assert caught.value.code == "INVALID_DURABLE_VALUE"


@pytest.mark.parametrize(
    "error",
    [
        KajiError("TURN_TIMEOUT", "Late", hint="Wait.", phase="tool"),
        ToolError("No"),
        ProviderError("api", "Down", status=503),
    ],
)
def test_errors_pickle(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.args, vars(copy)) == (
        type(error),
        str(error),
        error.args,
        vars(error),
    )


def test_the_schema_file_is_current():
    published = json.loads((DOCS / "events.schema.json").read_text("utf-8"))
    assert published == json_schema(), "Run: python -m kaji_nb.events.schema > docs/events.schema.json"


def test_the_docs_list_every_event_and_code():
    contract, extension = typing.get_args(errors.ContractCode), typing.get_args(errors.ExtensionCode)
    documented = set(re.findall(r"`([\w.]+)`", (DOCS / "reference/events.md").read_text("utf-8")))
    assert len(contract) == 41
    assert {*contract, *extension, *EVENT_TYPES} - documented == set()
