"""A tool pack: tools grouped under a namespace."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol

from kaji_nb.core.errors import KajiError
from kaji_nb.runtime.tools import Tool, ToolRegistry


class Account(Protocol):
    """What `kaji-nb connect` and `disconnect` call. Each returns a line for the user."""

    def connect(self, principal: str, *, open_browser: bool, port: int) -> str: ...

    def disconnect(self, principal: str, *, force_local: bool) -> str: ...


class Integration:
    """Its tool `say` has the catalogue name `namespace.say`, which models see as `namespace_say`.

    `needs` tells `kaji-nb integrations` what a user has to set up.
    """

    def __init__(
        self,
        namespace: str,
        tools: Iterable[Tool],
        *,
        description: str = "",
        needs: str = "",
        account: Account | None = None,
    ) -> None:
        if not isinstance(namespace, str) or not namespace.strip():
            hint = 'Give it a short name, such as "github".'
            raise KajiError("INTEGRATION_SCHEMA_INVALID", f"A namespace cannot be {namespace!r}", hint=hint)
        self.namespace = namespace
        self.description = description
        self.needs = needs
        self.account = account
        declared = ToolRegistry()
        for tool in tools:
            declared.add(tool)
        self.tools = {name: self._catalogued(tool) for name, tool in declared.items()}
        """As they are registered, by the names that they were declared with."""

    def register(self, registry: ToolRegistry) -> None:
        for tool in self.tools.values():
            registry.add(tool)

    def _catalogued(self, tool: Tool) -> Tool:
        catalog_name = f"{self.namespace}.{tool.name}"
        return replace(tool, name=re.sub(r"[^A-Za-z0-9_-]+", "_", catalog_name), catalog_name=catalog_name)

    def __repr__(self) -> str:
        return f"<Integration {self.namespace}: {', '.join(self.tools)}>"
