"""Checking arguments against a JSON Schema (Draft 2020-12, formats asserted)."""

from collections.abc import Iterable
from typing import Any, NoReturn

from kaji_nb.core.errors import KajiError
from kaji_nb.core.text import cut_middle


class Schema:
    """jsonschema-rs has every format built in, so what is asserted does not depend on what is installed."""

    def __init__(self, schema: dict[str, Any]) -> None:
        from jsonschema_rs import Draft202012Validator, ValidationError

        if not isinstance(schema, dict):
            raise _invalid_schema("/", f"Give a JSON Schema as a dict, not a {type(schema).__name__}.")
        self._source = schema
        try:
            self._validator = Draft202012Validator(schema, validate_formats=True, retriever=_never_fetch)
        except ValidationError as fault:
            cure = ". A $ref must point inside the schema" if fault.kind.name == "$ref" else ""
            raise _invalid_schema(pointer(fault.instance_path), fault.message + cure) from None
        except ValueError as error:
            raise _invalid_schema("/", f"It is not JSON: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        """A validator cannot be pickled, and a function that calls a tool may be sent to a worker."""
        return Schema, (self._source,)

    def check(self, arguments: Any) -> None:
        if self._validator.is_valid(arguments):
            return
        fault = min(
            self._validator.iter_errors(arguments),
            key=lambda fault: (pointer(fault.instance_path), pointer(fault.evaluation_path)),
        )
        raise invalid_arguments(fault.kind.name, pointer(fault.instance_path), fault.message)


def pointer(path: Iterable[object]) -> str:
    return "/" + "/".join(str(part).replace("~", "~0").replace("/", "~1") for part in path)


def invalid_arguments(check: str, path: str, hint: str) -> KajiError:
    message = f"Tool arguments failed {check} validation at {path}"
    return KajiError(
        "INVALID_TOOL_ARGUMENTS", message, hint=cut_middle(hint, 500), outcome="not_started", path=path
    )


def _invalid_schema(path: str, hint: str) -> KajiError:
    message = f"Tool schema failed schema validation at {path}"
    return KajiError("INVALID_TOOL_SCHEMA", message, hint=hint, outcome="not_started", path=path)


def _never_fetch(uri: str) -> NoReturn:
    raise LookupError("remote references are never fetched")
