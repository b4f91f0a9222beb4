"""`kaji-nb doctor`: what is installed, which keys are set, and whether the model works."""

import platform
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.events.extensions import Notice
from kaji_nb.events.models import CallCompleted
from kaji_nb.events.turn import Turn
from kaji_nb.notebook.display.diagnosis import front_end_report
from kaji_nb.providers.console import ConsoleSetup
from kaji_nb.providers.resolve import resolve
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.providers.vendors import VENDORS, from_environment
from kaji_nb.runtime import portal
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.loop import Runtime
from kaji_nb.runtime.provider import Finish, Message, Provider, Reply, Request, Setup, ToolCall
from kaji_nb.runtime.tools import tool

Row = tuple[str, str]

_PACKAGES = (
    *("kaji-nb", "ipython", "ipykernel", "ipywidgets", "anywidget", "jupyterlab", "notebook"),
    *("openai", "anthropic", "genai-prices", "xllamacpp"),
)


def examine(model: str | None) -> bool:
    """Print the report, and say whether the model finished a tool turn."""
    print("Versions")
    _rows([("python", platform.python_version()), *((name, _version(name)) for name in _PACKAGES)])
    variables = dict.fromkeys(name for vendor in VENDORS.values() for name in vendor.key_variables)
    print("Keys")
    _rows([(name, "set" if from_environment(name) else "not set") for name in variables])
    print("Front ends")
    _rows(front_end_report())
    print("Model")
    try:
        probe = _Probe(resolve(model, ModelSettings(retries=1)))
        _rows([("spec", probe.info.spec), ("host", probe.info.host)])
        cancellation = Cancellation()
        turn = portal.run(partial(_try, probe, cancellation), cancellation)
    except KajiError as error:
        _rows([("failed", str(error))])
        return False
    _rows(_findings(turn, probe))
    return _called_tool(turn) and turn.status == "completed"


class _Probe:
    """Stands between runtime and provider to count pieces, which the log gathers into fewer events."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self.info = provider.info
        self.most_pieces = 0

    async def prepare(self, setup: Setup) -> None:
        await self._provider.prepare(setup)

    async def respond(self, request: Request, reply: Reply) -> Finish:
        self._reply, self._pieces = reply, 0
        return await self._provider.respond(request, self)

    def text(self, piece: str) -> None:
        self._count(piece)
        self._reply.text(piece)

    def call(self, index: int, *, id: str = "", name: str = "", arguments: str = "") -> None:
        self._count(arguments)
        self._reply.call(index, id=id, name=name, arguments=arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reply, name)

    def _count(self, piece: str) -> None:
        self._pieces += bool(piece)
        self.most_pieces = max(self.most_pieces, self._pieces)


@tool(risk="read")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def _try(provider: Provider, cancellation: Cancellation) -> Turn:
    with cancellation.scope(), closing(ConsoleSetup()) as setup:
        await provider.prepare(setup)
    examples = [*_example(2, 3), *_example(40, 9)] if provider.info.small else []
    runtime = Runtime(provider=provider, tools={"add": add}, examples=examples)
    return await runtime.turn(
        _question(17, 25), session="doctor", principal="user", cancellation=cancellation
    )


def _question(a: int, b: int) -> str:
    return f"Call the tool `add` with {a} and {b}, then give the result in a sentence."


def _example(a: int, b: int) -> list[Message]:
    """A small model calls a tool only after it has seen that done."""
    call = ToolCall(f"example_{a}", "add", {"a": a, "b": b})
    return [
        Message("user", _question(a, b)),
        Message("assistant", tool_calls=[call]),
        Message("tool", str(a + b), tool_call_id=call.id, name=call.name),
        Message("assistant", f"The sum is {a + b}."),
    ]


def _findings(turn: Turn, probe: _Probe) -> Iterator[Row]:
    yield "streams", "yes" if probe.most_pieces > 1 else "no: each answer came in one piece"
    if not _called_tool(turn):
        yield "calls a tool", "no: it made no valid call. Choose a model that is trained to use tools."
    elif turn.status != "completed":
        yield "calls a tool", "yes, but it went on calling and never answered. Choose another model."
    else:
        yield "calls a tool", "yes"
    yield "tokens", f"{turn.usage.input} in, {turn.usage.output} out" if turn.usage else "not reported"
    yield "cost", "unknown" if turn.cost is None else f"${turn.cost:.6f}"
    yield from (("note", event.text) for event in turn.events if isinstance(event, Notice))
    yield "note", probe.info.note


def _called_tool(turn: Turn) -> bool:
    return any(isinstance(event, CallCompleted) for event in turn.events)


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


def _rows(rows: Iterable[Row]) -> None:
    for label, value in rows:
        if value:
            print(f"  {label:<27} {value}", flush=True)
