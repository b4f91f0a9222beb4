"""A plain function's signature and docstring, read as a tool's schema."""

import inspect
import json
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError

from kaji_nb.core.errors import KajiError
from kaji_nb.events.schema import Untitled


class _Generator(Untitled):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def encode_default(self, dft: Any) -> Any:
        """A default that JSON cannot hold, such as infinity, is left out of the schema."""
        encoded = super().encode_default(dft)
        try:
            json.dumps(encoded, allow_nan=False)
        except ValueError as error:
            raise PydanticSerializationError(str(error)) from None
        return encoded


class Signature:
    """`model` turns JSON into the annotated types. Each parameter is its field `field_NAME`."""

    def __init__(self, function: Callable[..., Any], context_type: type) -> None:
        import docstring_parser

        docstring = docstring_parser.parse(inspect.getdoc(_innermost(function)) or "")
        self.description = (docstring.description or "").strip()
        self.context_parameter: str | None = None
        notes = {parameter.arg_name: parameter.description for parameter in docstring.params}
        self.field_defaults: list[str] = []
        _refuse_unbound(function)
        fields: dict[str, Any] = {}
        bound = bound_keywords(function)
        try:
            for name, parameter in inspect.signature(function).parameters.items():
                if name in bound:
                    continue
                hint = _resolved(parameter, function)
                if hint in (context_type, context_type | None):
                    self.context_parameter = name
                    continue
                if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                    raise TypeError(f"a model cannot pass `{parameter}` by name")
                described = Field(description=notes[name]) if notes.get(name) else Field()
                default = ... if parameter.default is parameter.empty else parameter.default
                if isinstance(default, FieldInfo):
                    self.field_defaults.append(name)
                # Under an alias, a parameter may have any name, even one that pydantic reserves.
                fields[f"field_{name}"] = (Annotated[hint, described, Field(alias=name)], default)
            self.model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            self.parameters = self.model.model_json_schema(schema_generator=_Generator)
        except (PydanticUserError, NameError, TypeError, ValueError) as error:
            cause = str(error).splitlines()[0].split(". ")[0]
            raise KajiError(
                "INVALID_TOOL_SCHEMA",
                f"{getattr(function, '__name__', function)} cannot be a tool: {cause}",
                hint="Give it named parameters of types that JSON can hold, such as str or list[int].",
            ) from error
        del self.parameters["title"]


def _refuse_unbound(function: Callable[..., Any]) -> None:
    if inspect.isfunction(function) and function.__code__.co_varnames[:1] == ("self",):
        raise KajiError(
            "INVALID_TOOL_SCHEMA",
            f"{function.__name__} is a method, and a model cannot pass `self`",
            hint=f"Make the tool from an object: kaji_nb.tool(risk=...)(your_object.{function.__name__}).",
        )


def bound_keywords(function: Callable[..., Any]) -> set[str]:
    """Those that a `partial` has fixed, such as a tenant. No model may set them."""
    function = inspect.unwrap(function, stop=lambda each: isinstance(each, partial))
    return {*function.keywords, *bound_keywords(function.func)} if isinstance(function, partial) else set()


def _innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    return _innermost(function.func) if isinstance(function, partial) else function


def _resolved(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """One annotation at a time, since the return type may name something that was never imported."""
    if parameter.annotation is parameter.empty:
        return Any
    source = inspect.unwrap(_innermost(function))
    names = getattr(source, "__globals__", None) or vars(inspect.getmodule(source) or inspect)
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    return get_type_hints(holder, dict(names), include_extras=True)["hint"]
