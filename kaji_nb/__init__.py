"""An agent that lives in your Jupyter kernel. Start with `%load_ext kaji_nb`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from kaji_nb.agent import Agent as Agent
    from kaji_nb.core.errors import KajiError as KajiError
    from kaji_nb.execution import execute as execute
    from kaji_nb.execution import execute_async as execute_async
    from kaji_nb.importers.load import load as load
    from kaji_nb.integrations.pack import Integration as Integration
    from kaji_nb.mapping import map as map
    from kaji_nb.notebook.extension import ask as ask
    from kaji_nb.notebook.extension import session as session
    from kaji_nb.notebook.values.summaries import summarizer as summarizer
    from kaji_nb.providers.a2a import remote_agent as remote_agent
    from kaji_nb.runtime.action import Execution as Execution
    from kaji_nb.runtime.approval import Decision as Decision
    from kaji_nb.runtime.approval import Policy as Policy
    from kaji_nb.runtime.cancellation import Cancellation as Cancellation
    from kaji_nb.runtime.ledger import MemoryLedger as MemoryLedger
    from kaji_nb.runtime.limits import Limits as Limits
    from kaji_nb.runtime.sqlite_ledger import SQLiteLedger as SQLiteLedger
    from kaji_nb.runtime.tools import Tool as Tool
    from kaji_nb.runtime.tools import ToolContext as ToolContext
    from kaji_nb.runtime.tools import ToolError as ToolError
    from kaji_nb.runtime.tools import tool as tool

# Each name is imported on first use, so that loading the extension costs next to nothing.
_HOMES = {
    "Agent": "agent",
    "Cancellation": "runtime.cancellation",
    "Decision": "runtime.approval",
    "Execution": "runtime.action",
    "Integration": "integrations.pack",
    "KajiError": "core.errors",
    "Limits": "runtime.limits",
    "MemoryLedger": "runtime.ledger",
    "Policy": "runtime.approval",
    "SQLiteLedger": "runtime.sqlite_ledger",
    "Tool": "runtime.tools",
    "ToolContext": "runtime.tools",
    "ToolError": "runtime.tools",
    "ask": "notebook.extension",
    "execute": "execution",
    "execute_async": "execution",
    "load": "importers.load",
    "map": "mapping",
    "remote_agent": "providers.a2a",
    "session": "notebook.extension",
    "summarizer": "notebook.values.summaries",
    "tool": "runtime.tools",
}
__all__ = [name for name in _HOMES if name != "map"]  # A star import must not hide the built-in.


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("kaji-nb")
    if name == "testing":
        return import_module("kaji_nb.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'kaji_nb' has no attribute {name!r}")
    return getattr(import_module(f"kaji_nb.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)


def load_ipython_extension(shell: InteractiveShell) -> None:
    from kaji_nb.notebook.extension import load

    load(shell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    from kaji_nb.notebook.extension import unload

    unload(shell)
