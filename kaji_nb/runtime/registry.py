"""The tools that a model is offered, by the names that it calls them."""

from collections.abc import Iterator, Mapping

from kaji_nb.core.errors import usage
from kaji_nb.runtime.tools import Tool, unclassified


class ToolRegistry(Mapping[str, Tool]):
    def __init__(self) -> None:
        self._tools: dict[str, Tool] = {}

    def add(self, tool: Tool) -> None:
        if not isinstance(tool, Tool):
            raise unclassified(getattr(tool, "__name__", repr(tool)))
        if self._tools.setdefault(tool.name, tool) is not tool:
            hint = "Give one another name=."
            raise usage(f"Two tools are named {tool.name}", hint)

    def __getitem__(self, name: str) -> Tool:
        return self._tools[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)
