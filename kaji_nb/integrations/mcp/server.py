"""How to reach one server, from an entry of the usual `mcpServers` JSON."""

import json
import os
import re
import shlex
import shutil
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from kaji_nb.core.errors import usage
from kaji_nb.core.http import origin
from kaji_nb.core.keys import MASK, protect, protect_environment, redact

_URL_KEYS = ("url", "serverUrl", "httpUrl")
_TRANSPORTS = ("", "stdio", "http", "streamablehttp", "sse")
_VARIABLE = re.compile(r"\$\{(?:env:)?([\w:.-]+?)(?::-([^}$]*))?\}|\$([A-Za-z_]\w*)")
_SECRET_NAME = re.compile(
    r"key|token(?!s|izer)|secret|passw|auth(?!or\b)|credential|cookie|(\b|_)(pat|pass|pwd)$", re.I
)
_PASSWORD_IN_URL = re.compile(r"(://[^/\s:@]*:)([^/\s]+)@")


@dataclass(frozen=True, repr=False)
class Server:
    """It has a `command` or a `url`. Variables are expanded, so any field may hold a secret."""

    name: str
    command: tuple[str, ...]
    env: dict[str, str]
    cwd: str
    url: str
    headers: dict[str, str]
    is_sse: bool

    def __str__(self) -> str:
        shown = self.url.partition("?")[0] or shlex.join(self.command)
        return _PASSWORD_IN_URL.sub(rf"\1{MASK}@", redact(shown))


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def split(line: str) -> list[str]:
    """Words as in a shell, but a backslash stays, as Windows paths need."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""
    try:
        return list(words)
    except ValueError:
        hint = "Close it, or put the whole word in the other kind of quotes."
        raise usage("A quotation mark is not closed", hint) from None


def from_entry(name: str, entry: object) -> Server:
    """Its secrets are masked from now on."""
    try:
        server = _read(name, entry)
    except _Fault as fault:
        raise usage(f"The MCP server {name!r} {fault.args[0]}", fault.args[1]) from None
    _protect(server)
    return server


class _Fault(Exception):
    """What is wrong with an entry, and the cure."""


def _read(name: str, entry: object) -> Server:
    if not name.strip() or not name.isprintable():
        raise _Fault("has no usable name", 'Give it a short one, such as "files".')
    if not isinstance(entry, dict):
        raise _Fault("is not a JSON object", 'Write {"command": ..., "args": [...]} or {"url": ...}.')
    url = next((_text(key, entry[key]).strip() for key in _URL_KEYS if entry.get(key)), "")
    program = _text("command", entry.get("command") or "").strip()
    if bool(url) == bool(program):
        raise _Fault('needs either a "command" or a "url"', "Give one of the two.")
    kind = str(entry.get("type") or entry.get("transport") or "")
    if (transport := re.sub(r"[-_\s]", "", kind.lower())) not in _TRANSPORTS:
        raise _Fault(f"has the unknown type {kind[:40]!r}", "Use stdio, http or sse.")
    if entry.get("envFile"):
        raise _Fault('has an "envFile", which is not read', 'Put its variables in "env".')
    env, headers = _table("env", entry), {k: v.strip() for k, v in _table("headers", entry).items()}
    if url:
        _check_http(url, headers)
        is_sse = transport == "sse" if transport else urlsplit(url).path.rstrip("/").endswith("/sse")
        return Server(name, (), {}, "", url, headers, is_sse)
    arguments = entry.get("args") or []
    if not isinstance(arguments, list):
        raise _Fault('has "args" that are not a list', 'Write "args": ["first", "second"].')
    is_whole_line = not (arguments or os.path.exists(_home(program)) or shutil.which(program))  # noqa: PTH110
    words = [*(split(program) if is_whole_line else [program]), *(_text("args", word) for word in arguments)]
    cwd = Path(_home(_text("cwd", entry.get("cwd") or "."))).absolute()
    return Server(name, tuple(map(_home, words)), env, str(cwd), "", {}, False)


def _check_http(url: str, headers: dict[str, str]) -> None:
    if not origin(url):
        raise _Fault("has no valid URL", "Write it as https://HOST/PATH.")
    for name, value in headers.items():
        if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
            raise _Fault("has a header that HTTP does not allow", "Use one line of ASCII for each.")


def _table(key: str, entry: dict[str, Any]) -> dict[str, str]:
    table = entry.get(key) or {}
    if not isinstance(table, dict):
        raise _Fault(f'has "{key}" that is not an object', f'Write "{key}": {{"NAME": "value"}}.')
    return {name.strip(): _text(key, value) for name, value in table.items() if value is not None}


def _text(key: str, value: object) -> str:
    if not isinstance(value, str | int | float):
        raise _Fault(f'has something other than text in "{key}"', "Write each value in double quotes.")
    return _VARIABLE.sub(_expand, value) if isinstance(value, str) else json.dumps(value)


def _expand(match: re.Match[str]) -> str:
    name, default, bare = match.groups()
    if bare:  # It may be part of a password or of a script.
        return os.environ.get(bare, match[0])
    if (value := os.environ.get(name) or default) is not None:
        return value
    if ":" in name:
        raise _Fault(
            f"uses {match[0]}, which only an editor fills in", "Write ${env:NAME}, and set that variable."
        )
    raise _Fault(f"needs the variable {name}, which is not set", "Set it in the kernel's environment.")


def _home(word: str) -> str:
    return os.path.expanduser(word)  # noqa: PTH111  # A Path would also rewrite the slashes of a URL.


def _protect(server: Server) -> None:
    """Only what is named like a secret: masking a folder or a region would mangle every result."""
    protect_environment()
    flags = [(flag, value) for flag, value in pairwise(server.command) if flag.startswith("-")]
    named = [
        *server.env.items(),
        *server.headers.items(),
        *parse_qsl(urlsplit(server.url).query),
        *((flag, value) for flag, value in flags if "=" not in flag and not value.startswith("-")),
        *(tuple(re.split(r"=|: *(?!/)", word, maxsplit=1)) for word in server.command),
    ]
    secrets = [pair[-1] for pair in named if len(pair) == 2 and _SECRET_NAME.search(pair[0])]
    for text in (server.url, *server.command, *server.env.values()):
        secrets += [form for _, found in _PASSWORD_IN_URL.findall(text) for form in (found, unquote(found))]
    for secret in secrets:
        # Neither the path of a key file nor a plain word, such as the password "postgres", is worth hiding.
        if not os.path.exists(secret) and not re.fullmatch(r"[a-z]{,12}", secret):  # noqa: PTH110
            protect(re.sub(r"^(Bearer|Basic|Token) +", "", secret, flags=re.I))
