"""A plain function's signature and docstring, read as a tool's schema."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from kaji_nb.events.errors import KajiError
from kaji_nb.runtime.schema import invalid_arguments, pointer


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, at a cost in tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    def __init__(self, function: Callable[..., Any], context_type: type) -> None:
        import docstring_parser

        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        self.description = (docstring.description or "").strip()
        self.context_parameter: str | None = None
        notes = {parameter.arg_name: parameter.description for parameter in docstring.params}
        fields: dict[str, Any] = {}
        try:
            hints = get_type_hints(function, include_extras=True) if inspect.isroutine(function) else {}
            for name, parameter in inspect.signature(function).parameters.items():
                hint = hints.get(
                    name, Any if parameter.annotation is parameter.empty else parameter.annotation
                )
                if hint is context_type:
                    self.context_parameter = name
                    continue
                if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                    raise TypeError(f"a model cannot pass `{parameter}` by name")
                described = Field(description=notes[name]) if notes.get(name) else Field()
                default = ... if parameter.default is parameter.empty else parameter.default
                # Under an alias, a parameter may have any name, even one that pydantic reserves.
                fields[f"field_{name}"] = (Annotated[hint, described, Field(alias=name)], default)
            self._model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            self.parameters = self._model.model_json_schema(schema_generator=_Untitled)
        except (PydanticUserError, NameError, TypeError) as error:
            cause = str(error).splitlines()[0].split(". ")[0]
            raise KajiError(
                "INVALID_TOOL_SCHEMA",
                f"{getattr(function, '__name__', function)} cannot be a tool: {cause}",
                hint="Give it named parameters of types that JSON can hold, such as str or list[int].",
            ) from error
        del self.parameters["title"]

    def convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Turn JSON into the annotated types. The function keeps its own defaults."""
        try:
            values = self._model.model_validate(arguments)
        except ValidationError as error:
            first = error.errors()[0]
            raise invalid_arguments("type", pointer(first["loc"]), first["msg"]) from None
        return {name: getattr(values, f"field_{name}") for name in arguments}
