"""Tools: how a function is declared as one, and how a call's arguments are checked against it."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Literal, NoReturn, get_args
from weakref import WeakKeyDictionary

from pydantic import ValidationError

from kaji_nb.core.errors import Code, KajiError, Outcome, usage
from kaji_nb.core.keys import protect_environment, redact
from kaji_nb.core.text import cut_middle
from kaji_nb.events.models import Risk
from kaji_nb.runtime.limits import check_positive
from kaji_nb.runtime.output import CallOutput
from kaji_nb.runtime.provider import PARSE_ERROR
from kaji_nb.runtime.signature import Signature, bound_keywords

RISKS: tuple[Risk, ...] = get_args(Risk)
_versions: dict[tuple[str, str, str], WeakKeyDictionary[Tool, object]] = {}


class ToolError(KajiError):
    """Raise this in a tool to tell the model what went wrong, and to vouch that nothing took effect.

    The model learns nothing from any other exception but that the tool failed.
    """

    def __init__(
        self,
        message: str,
        *,
        code: Code = "TOOL_EXECUTION_FAILED",
        retryable: bool = True,
        outcome: Outcome = "failed",
    ) -> None:
        message = str(message).strip() or "Tool execution failed"
        super().__init__(code, message, retryable=retryable, outcome=outcome)


@dataclass
class ToolContext:
    """Annotate a tool's parameter with this type to receive one. The model does not see it."""

    session_id: str
    turn_id: str
    tool_call_id: str
    principal: str
    request_id: str
    trace_id: str
    idempotency_key: str
    _output: CallOutput = field(repr=False)
    deps: Any = field(default=None, repr=False)
    """Whatever the caller passed as `deps=`. It is never logged or sent."""
    cancelled: bool = False
    """Set once nobody waits for the result. A thread cannot be stopped, so a long tool should look."""

    def write(self, text: str) -> None:
        """Stream text to the user. The model gets only what the tool returns."""
        self._output.write(text)

    def display(self, bundle: dict[str, Any], display_id: str | None = None) -> None:
        """Show a Jupyter MIME bundle to the user. The model gets its image, if it has one."""
        self._output.display(bundle, display_id)


@dataclass(frozen=True)
class Preview:
    """What a call would change, as a unified diff for its approval."""

    diff: str = ""
    is_whole: bool = False
    """Then it says all that the arguments do."""
    warning: str = ""
    """What the user should know first, such as that undo has no room."""


@dataclass(frozen=True)
class ToolTraits:
    """How a notebook runs, previews, replays and undoes a tool. A user's tool has the defaults."""

    thread: Literal["cell", "main", "loop"] = "cell"
    """`cell`: on the main thread, with its output captured. `main`: there too, but no interrupt can stop it
    halfway. `loop`: an async function, on the turn's own loop."""
    preview: Callable[[dict[str, Any]], Any] | None = None
    """From a call's arguments to its `Preview`, or to an awaitable of that."""
    replay: Literal["call", "listing", "file_change", "file_write", "answer"] = "call"
    """`listing`: it reads all that is below its `path`. `file_change`: it logs a `FileChanged`, and runs
    again only on the file as it was. `answer`: its result is the user's word, and stands.
    `file_write`: it sets the whole file, so it also runs again on what a later record left."""
    undo: Literal["function", "code", "complete", "none"] = "function"
    """Undo watches the variables that its `function`, or its `code` argument, names. `complete`: it changes
    nothing, or reports each change itself. `none`: what it does cannot be taken back."""
    needs: str = ""
    """It is offered only while a variable holds this kind of value."""

    def declare(self, tool: Tool) -> Tool:
        """A decorator, to go above `@tool`."""
        vars(tool)["_traits"] = self
        return tool


@dataclass(frozen=True, eq=False, repr=False)
class Tool:
    """A function, sync or async, with the JSON Schema of its keyword arguments. Most come from `@tool`."""

    name: str
    description: str
    parameters: dict[str, Any]
    function: Callable[..., Any]
    _: KW_ONLY
    risk: Risk = None  # type: ignore[assignment]  # Mandatory, and checked below for a better message.
    parallel_safe: bool = False
    timeout: float | None = None
    catalog_name: str | None = None
    _signature: Signature | None = None
    _traits: ToolTraits = field(default_factory=ToolTraits)
    _schema: Schema = field(init=False)
    _bound: set[str] = field(init=False)
    _serial: int = field(init=False, default_factory=itertools.count().__next__)
    """Which of two tools of one name was defined later."""

    def __post_init__(self) -> None:
        if self.risk not in RISKS:
            raise unclassified(self.name)
        check_positive("timeout", self.timeout)
        if not callable(self.function):
            raise usage(f"{self.name} has no function", "Give one that can be called.")
        if not isinstance(self.name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise KajiError(
                "INVALID_TOOL_SCHEMA",
                f"Models refuse the tool name {self.name!r}",
                hint="Pass name= with at most 64 of A-Z, a-z, 0-9, _ and -.",
                path="/name",
            )
        protect_environment()  # A parameter's default may be a key, and the model reads the schema.
        vars(self).update(
            _schema=Schema(self.parameters, local_times=self._signature is not None),
            _bound=bound_keywords(self.function),
            parameters=redact(self.parameters),
            description=redact(self.description),
            # For `help`, and for libraries that take functions.
            __wrapped__=self.function,
            __name__=getattr(self.function, "__name__", self.name),
            __doc__=self.function.__doc__,
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A decorated function still works as before."""
        return self.function(*args, **kwargs)

    def spec(self) -> dict[str, Any]:
        """Its declaration as JSON, in the kaji contract's terms. Defaults are left out."""
        spec = {name: getattr(self, name) for name in ("name", "description", "parameters", "risk")}
        if self.parallel_safe:
            spec["parallel_safe"] = True
        if self.timeout is not None:
            spec["timeout_ms"] = round(self.timeout * 1000)
        return spec

    def is_among(self, names: Collection[str]) -> bool:
        return self.name in names or self.catalog_name in names

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments, or INVALID_TOOL_ARGUMENTS."""
        if PARSE_ERROR in arguments:
            raise invalid_arguments("JSON", "/", "Send the arguments again, as one whole JSON object.")
        self._schema.check(arguments)
        if bound := self._bound & arguments.keys():
            raise invalid_arguments("additionalProperties", "/", f"`{min(bound)}` cannot be set.")
        if not self._signature:
            return arguments
        try:
            values = self._signature.model.model_validate(arguments)
        except ValidationError as error:
            first = error.errors()[0]
            raise invalid_arguments("type", pointer(first["loc"]), first["msg"]) from None
        given = (*arguments, *self._signature.field_defaults)  # The function keeps its own defaults.
        return {name: getattr(values, f"field_{name}") for name in given}

    def bind(self, keywords: dict[str, Any], context: ToolContext) -> Callable[[], Any]:
        if self._signature and self._signature.context_parameter:
            keywords = {**keywords, self._signature.context_parameter: context}
        return partial(self.function, **keywords)

    def __repr__(self) -> str:
        return f"<Tool {self.name} ({self.risk})>"


class ToolRegistry(dict[str, Tool]):
    """The tools that a model is offered, by the names that it calls them."""

    def add(self, tool: Tool) -> None:
        if not isinstance(tool, Tool):
            raise unclassified(getattr(tool, "__name__", repr(tool)))
        if self.setdefault(tool.name, tool) is not tool:
            raise usage(f"Two tools are named {tool.name}", "Give one another name=.")


def tool(
    function: None = None,
    /,
    *,
    risk: Risk | None = None,
    name: str | None = None,
    description: str | None = None,
    parallel_safe: bool = False,
    timeout: float | None = None,
) -> Callable[[Callable[..., Any]], Tool]:
    """Make a function a tool. Its schema comes from its signature and docstring.

    Args:
        risk: `read`, `write`, `external_effect`, `destructive` or `admin`. All but `read` need approval.
        parallel_safe: Whether calls may overlap with other such calls.
        timeout: Seconds. It can only shorten the agent's own limit.
    """
    if function is not None or risk is None:
        raise unclassified(getattr(function, "__name__", "the tool"))

    def decorate(function: Callable[..., Any]) -> Tool:
        signature = Signature(function, ToolContext)
        made = Tool(
            name or getattr(function, "__name__", ""),
            description or signature.description,
            signature.parameters,
            function,
            risk=risk,
            parallel_safe=parallel_safe,
            timeout=timeout,
            _signature=signature,
        )
        _update_earlier(made)
        return made

    return decorate


def _update_earlier(new: Tool) -> None:
    """When its module is reloaded, a tool that was imported from it becomes new too, as a function does."""
    module, name = getattr(new.function, "__module__", ""), getattr(new.function, "__qualname__", "<")
    spec = getattr(sys.modules.get(module), "__spec__", None)
    if spec is None or module == "__main__" or "<" in name:
        return
    versions = _versions.setdefault((module, name, new.name), WeakKeyDictionary())
    for old, old_spec in versions.items():
        if old_spec is not spec:  # A reload gives the module a new one.
            vars(old).update(vars(new), _serial=old._serial)
    versions[new] = spec


def unclassified(name: str) -> KajiError:
    return KajiError(
        "UNCLASSIFIED_TOOL_RISK",
        "Enabled tools require an explicit risk classification",
        hint=f"Declare {name} with @kaji_nb.tool(risk=...), one of {', '.join(RISKS)}.",
        outcome="not_started",
        path="/risk",
    )


class Schema:
    """jsonschema-rs has every format built in, so what is asserted does not depend on what is installed."""

    def __init__(self, schema: dict[str, Any], local_times: bool = False) -> None:
        """With `local_times`, pydantic is left to judge a time, and needs no offset."""
        from jsonschema_rs import Draft202012Validator, ValidationError

        if not isinstance(schema, dict):
            raise _invalid_schema("/", f"Give a JSON Schema as a dict, not a {type(schema).__name__}.")
        self._source = schema, local_times
        lenient: Any = dict.fromkeys(("date-time", "time"), bool) if local_times else None
        try:
            self._validator = Draft202012Validator(
                schema, formats=lenient, validate_formats=True, retriever=_never_fetch
            )
        except ValidationError as fault:
            cure = ". A $ref must point inside the schema" if fault.kind.name == "$ref" else ""
            raise _invalid_schema(pointer(fault.instance_path), fault.message + cure) from None
        except ValueError as error:
            raise _invalid_schema("/", f"It is not JSON: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        """A validator cannot be pickled, and a function that calls a tool may be sent to a worker."""
        return Schema, self._source

    def check(self, arguments: Any) -> None:
        if self._validator.is_valid(arguments):
            return
        fault = min(
            self._validator.iter_errors(arguments),
            key=lambda fault: (pointer(fault.instance_path), pointer(fault.evaluation_path)),
        )
        raise invalid_arguments(fault.kind.name, pointer(fault.instance_path), _reason(fault))


def _reason(fault: Any) -> str:
    """Of a union, what is wrong in the branches whose type fits, or else in all."""
    faults = [each for branch in getattr(fault.kind, "context", None) or () for each in branch]
    near = [each for each in faults if each.kind.name != "type" or each.instance_path != fault.instance_path]
    return "; or ".join(map(_reason, near or faults)) or fault.message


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
