"""Checking arguments against a JSON Schema (Draft 2020-12, formats asserted)."""

from collections.abc import Iterable
from typing import Any

from kaji_nb.events.errors import KajiError


class Schema:
    def __init__(self, schema: dict[str, Any]) -> None:
        from jsonschema import Draft202012Validator as Validator
        from referencing import Registry

        formats = Validator.FORMAT_CHECKER
        faults = Validator(Validator.META_SCHEMA, format_checker=formats).iter_errors(schema)
        if fault := min(faults, key=_order, default=None):
            raise _invalid_schema(pointer(fault.absolute_path), fault.message)
        # An empty registry has no way to retrieve anything, so no reference is ever fetched.
        self._validator = Validator(schema, format_checker=formats, registry=Registry())

    def check(self, arguments: Any) -> None:
        if fault := min(self._validator.iter_errors(arguments), key=_order, default=None):
            raise invalid_arguments(str(fault.validator), pointer(fault.absolute_path), fault.message)


def pointer(path: Iterable[object]) -> str:
    return "/" + "/".join(str(part).replace("~", "~0").replace("/", "~1") for part in path)


def invalid_arguments(check: str, path: str, hint: str) -> KajiError:
    message = f"Tool arguments failed {check} validation at {path}"
    return KajiError("INVALID_TOOL_ARGUMENTS", message, hint=hint[:500], outcome="not_started", path=path)


def _invalid_schema(path: str, hint: str) -> KajiError:
    message = f"Tool schema failed schema validation at {path}"
    return KajiError("INVALID_TOOL_SCHEMA", message, hint=hint, outcome="not_started", path=path)


def _order(fault: Any) -> tuple[str, str]:
    return pointer(fault.absolute_path), pointer(fault.absolute_schema_path)
