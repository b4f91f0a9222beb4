"""The words after `%kaji_mcp add`, read as entries of the `mcpServers` JSON."""

import os
from typing import Any

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.integrations.mcp import config
from kaji_nb.integrations.mcp.server import is_url

USAGE = """Write one of:
  %kaji_mcp add NAME [--env NAME=VALUE] COMMAND [ARGUMENT...]
  %kaji_mcp add NAME URL [--header "Name: value"]
  %kaji_mcp add FILE [--only NAME]     or %%kaji_mcp with the mcpServers JSON below it
  %kaji_mcp list
  %kaji_mcp remove NAME
`add` also takes --trust-hints and --tool PATTERN, before any COMMAND."""


class AddCommand:
    """The servers to add, and which of their tools."""

    def __init__(self, words: list[str], cell: str | None) -> None:
        self.trust_hints = False
        self.only: list[str] = []
        self.tools: list[str] = []
        self._env: list[str] = []
        self._headers: list[str] = []
        self.entries = self._entries(self._take_options(words), cell)

    def _take_options(self, words: list[str]) -> list[str]:
        """They end where a command starts, since it has options of its own."""
        lists = {"--only": self.only, "--tool": self.tools, "--env": self._env, "--header": self._headers}
        lists |= {"-e": self._env, "-H": self._headers}
        others, rest = list[str](), iter(words)
        for word in rest:
            flag, equals, value = word.partition("=")
            if word == "--":
                others += rest
            elif word == "--trust-hints":
                self.trust_hints = True
            elif flag in lists:
                if not (value := value if equals else next(rest, "")):
                    raise _misuse(f"{flag} needs a value")
                lists[flag].append(value)
            elif word.startswith("-"):
                raise _misuse(f"There is no option {flag}")
            else:
                others.append(word)
                if len(others) > 1 and os.path.isfile(config.locate(path := " ".join(others))):  # noqa: PTH113
                    others = [path]  # Claude Desktop's is under "Application Support".
                elif len(others) == 2 and not is_url(word):
                    others += rest
                    if "--trust-hints" in others:
                        raise _misuse("After the command, --trust-hints would go to the server")
        return others

    def _entries(self, words: list[str], cell: str | None) -> dict[str, Any]:
        if cell and (words or self._env or self._headers):
            raise _misuse("With JSON in the cell, the first line takes only --only, --tool and --trust-hints")
        match words:
            case [] if cell:
                return config.parse(cell, "The cell's body")
            case [path] if not (is_url(path) or self._env or self._headers):
                return config.read(path)
            case [name, url] if is_url(url) and not self._env:
                if not all(":" in header for header in self._headers):
                    raise _misuse("A header has no colon")
                return {name: {"url": url, "headers": dict(line.split(":", 1) for line in self._headers)}}
            case [name, command, *arguments] if not (is_url(name) or is_url(command) or self._headers):
                pairs = [pair if "=" in pair else f"{pair}=${{{pair}}}" for pair in self._env]
                env = dict(pair.split("=", 1) for pair in pairs)
                return {name: {"command": command, "args": arguments, "env": env}}
        raise _misuse("`add` needs a name with a command or a URL, or a file, and only the options of that")


def _misuse(message: str) -> KajiError:
    return usage(message, USAGE)
