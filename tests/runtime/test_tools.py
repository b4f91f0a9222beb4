import datetime
import enum
import functools
import inspect
import math
import pickle
import socket
from typing import Annotated, Literal

import cloudpickle
import pytest
from pydantic import BaseModel, Field

from kaji_nb import KajiError, Tool, ToolContext, tool

read = tool(risk="read")


def declared(schema):
    return Tool("act", "", schema, dict, risk="read")


def refusal(function, *args, **kwargs):
    with pytest.raises(KajiError) as caught:
        function(*args, **kwargs)
    return caught.value


def test_the_schema_comes_from_the_signature_and_docstring():
    @read
    def find(sku: "str", context: ToolContext | None = None, mode: Literal["a", "b"] = "a") -> "Unimported":  # noqa: F821
        """Find a product.

        Args:
            sku: Its code.
        """
        return sku

    assert (find.name, find.description, find("x")) == ("find", "Find a product.", "x")
    assert find.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["sku"],
        "properties": {
            "sku": {"type": "string", "description": "Its code."},
            "mode": {"type": "string", "enum": ["a", "b"], "default": "a"},
        },
    }


class Size(enum.Enum):
    BIG = "big"


class Line(BaseModel):
    count: Annotated[int, Field(gt=0)]


def test_arguments_become_the_annotated_types():
    @read
    def order(day: datetime.date, size: Size, lines: list[Line], model_config: int = Field(3, ge=0)): ...

    arguments = {"day": "2024-02-29", "size": "big", "lines": [{"count": 1}]}
    assert order.validate(arguments) == {
        "day": datetime.date(2024, 2, 29),
        "size": Size.BIG,
        "lines": [Line(count=1)],
        "model_config": 3,
    }
    assert refusal(order.validate, arguments | {"lines": [{"count": 0}]}).path == "/lines/0/count"
    assert refusal(order.validate, arguments | {"model_config": -1}).path == "/model_config"


@pytest.mark.filterwarnings("error")
def test_a_default_that_json_cannot_hold_stays_out_of_the_schema():
    @read
    def act(top: float = math.inf, clock=Size.__class__): ...

    assert act.parameters["properties"] == {"top": {"type": "number"}, "clock": {}}


def test_partials_and_methods_are_tools_too():
    class Shop:
        def price(self, sku: "str", count: int):
            """The price."""

    made = tool(risk="read", name="price")(functools.partial(Shop().price, "x"))
    assert (made.description, made.parameters["required"]) == ("The price.", ["count"])


def takes_a_class_of_its_own(shop: Size.__class__): ...


@pytest.mark.parametrize("function", [lambda *items: 0, lambda a, /: 0, takes_a_class_of_its_own, lambda: 0])
def test_a_function_that_no_model_could_call_is_refused(function):
    error = refusal(read, function)
    assert error.code == "INVALID_TOOL_SCHEMA"
    assert error.hint


def test_a_risk_is_mandatory():
    for declare in (
        tool,
        lambda: tool(len),
        lambda: tool(risk="safe")(lambda: 0),
        lambda: Tool("a", "", {}, dict),
    ):
        error = refusal(declare)
        assert (error.code, error.path) == ("UNCLASSIFIED_TOOL_RISK", "/risk")


@pytest.mark.parametrize(
    ("schema", "path"),
    [
        ({"type": "text"}, "/type"),
        ({"properties": {"a": {"pattern": "("}}}, "/properties/a/pattern"),
        ({"const": {1}}, "/"),
        ({"$ref": "#/$defs/missing"}, "/"),
        ("{}", "/"),
    ],
)
def test_a_bad_schema_is_refused_when_it_is_declared(schema, path):
    error = refusal(declared, schema)
    assert (error.code, error.path) == ("INVALID_TOOL_SCHEMA", path)


def test_a_reference_to_the_outside_is_refused_and_never_fetched(tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for uri in (file.as_uri(), f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"):
            error = refusal(declared, {"$defs": {"unused": {"$ref": uri}}})
            assert (error.code, "never fetched" in error.hint) == ("INVALID_TOOL_SCHEMA", True)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_the_lowest_pointer_wins_and_is_escaped():
    act = declared({"properties": {"z": {"type": "string"}, "a/b~": {"minimum": 5, "multipleOf": 2}}})
    error = refusal(act.validate, {"z": 1, "a/b~": 1})
    assert error.message == "Tool arguments failed minimum validation at /a~1b~0"
    assert (error.outcome, error.retryable) == ("not_started", False)


FORMATS = {
    "date": "2024-02-29",
    "date-time": "2024-02-29T12:00:00Z",
    "time": "12:00:00Z",
    "duration": "P1D",
    "email": "a@example.com",
    "idn-email": "é@example.com",
    "hostname": "example.com",
    "idn-hostname": "é.example",
    "ipv4": "127.0.0.1",
    "ipv6": "::1",
    "uri": "urn:a:b",
    "uri-reference": "a/b",
    "iri": "urn:é:b",
    "iri-reference": "é/b",
    "uri-template": "/{a}",
    "uuid": "12345678-1234-1234-1234-123456789abc",
    "json-pointer": "/a",
    "relative-json-pointer": "1/a",
    "regex": "a+",
}


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_of_the_draft_is_asserted(format):
    act = declared({"properties": {"a": {"format": format}}})
    assert act.validate({"a": FORMATS[format]})
    assert "format validation at /a" in refusal(act.validate, {"a": "( {\\ ~x"}).message


def test_a_tool_still_passes_for_its_function():
    @read
    def double(n: int) -> int:
        """Twice as much."""
        return 2 * n

    assert (double.__name__, double.__doc__) == ("double", "Twice as much.")
    assert str(inspect.signature(double)) == "(n: int) -> int"
    on_a_worker = pickle.loads(cloudpickle.dumps(double))
    assert on_a_worker(**on_a_worker.validate({"n": 2})) == 4
    assert refusal(on_a_worker.validate, {"n": "two"}).code == "INVALID_TOOL_ARGUMENTS"


def test_a_method_is_a_tool_once_it_has_its_object():
    class ArtifactTracker:
        def count(self, sku: str) -> int:
            return 3

    assert "your_object.count" in refusal(read, ArtifactTracker.count).hint
    assert list(read(ArtifactTracker().count).parameters["properties"]) == ["sku"]
