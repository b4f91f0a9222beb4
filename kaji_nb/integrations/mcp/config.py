"""Reading the `mcpServers` JSON that editors and desktop clients keep."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from kaji_nb.core.decoding import decode_json
from kaji_nb.core.errors import usage

MAX_BYTES = 16 * 2**20
_SHAPE = 'Write {"mcpServers": {"NAME": {"command": "...", "args": [...]}}}, or "url" in place of "command".'
_STRING = r'("(?:\\.|[^"\\\n])*+"?)'
_COMMENT = re.compile(
    _STRING + r"|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|^[ \t]*(?:```|#)[^\n]*|[\xa0\ufeff\x1a]", re.M
)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*+(?:[]}]|\Z))")
_TITLE = re.compile(r'\A[^{["]*\n')


def locate(path: str) -> Path:
    """Clients' manuals write ~, $HOME or %APPDATA%, and a shell escapes spaces."""
    return Path(os.path.expanduser(os.path.expandvars(path.replace("\\ ", " "))))  # noqa: PTH111


def read(path: str) -> dict[str, Any]:
    try:
        with (found := locate(path)).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        hint = "Give a JSON file, or a name followed by a command or a URL."
        raise usage(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}", hint) from None
    if len(data) > MAX_BYTES:
        raise usage(f"{path} is larger than {MAX_BYTES >> 20} MB", "Copy its servers to a file of their own.")
    if "\ufffd" in (text := decode_json(data)):
        raise usage(f"{path} is neither UTF-8 nor UTF-16", "Save it as UTF-8.")
    return parse(text, path, _workspace(found))


def parse(text: str, source: str, workspace: Path | None = None) -> dict[str, Any]:
    """The entries by name. As in editors, comments and trailing commas are allowed."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise usage(f"{source} has {key!r} twice in one object", "Remove or rename one.")
        return found

    text = re.sub(r"\r\n?", "\n", text)
    for pattern in (_COMMENT, _TRAILING_COMMA):  # Blanked, so that errors keep their line and column.
        text = pattern.sub(lambda match: match[1] or re.sub(r".", " ", match[0]), text)
    text = _TITLE.sub(lambda match: re.sub(r".", " ", match[0]), text)
    if text.lstrip().startswith('"'):  # Instructions often leave out the outer braces.
        text = f"{{{text}}}"
    try:
        document = json.loads(_filled(text, workspace or Path.cwd()), object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        cause = f"is not JSON at line {error.lineno}, column {error.colno}: {error.msg.removesuffix(' at')}"
        hint = "In a Windows path, write / or \\\\ for each \\." if "escape" in error.msg else _SHAPE
        raise usage(f"{source} {cause}", hint) from None
    except (RecursionError, ValueError):
        raise usage(f"{source} nests too deep, or holds a huge number", _SHAPE) from None
    if not (entries := _entries(document)):
        raise usage(f"{source} names no MCP server", _SHAPE)
    for entry in entries.values():
        if workspace and isinstance(entry, dict):
            entry.setdefault("cwd", str(workspace))
    return entries


def _workspace(file: Path) -> Path | None:
    """The project that an editor's own file belongs to."""
    folder = file.absolute().parent
    return folder.parent if folder.name in (".vscode", ".cursor") and folder.parent != Path.home() else None


def _filled(text: str, workspace: Path) -> str:
    """With the variables of VS Code and Cursor."""
    variables = {"workspaceFolder": workspace, "workspaceFolderBasename": workspace.name}
    for name, value in {**variables, "userHome": Path.home(), "pathSeparator": os.sep, "/": os.sep}.items():
        text = text.replace(f"${{{name}}}", json.dumps(str(value))[1:-1])
    return text


def _entries(document: object) -> dict[str, Any]:
    if not isinstance(document, dict):
        return {}
    for holder in (document, document.get("mcp")):
        for key in ("mcpServers", "servers"):
            if isinstance(holder, dict) and isinstance(found := holder.get(key), dict):
                return found
    is_bare = any(
        isinstance(entry, dict) and entry.keys() & {"command", "url"} for entry in document.values()
    )
    return document if is_bare else {}
