"""Tab completes the magics' options and their values, and variables between backticks in a prompt."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.notebook.config import options
from kaji_nb.notebook.config.lines import prompt_cell
from kaji_nb.notebook.config.options import Option

MAX_FILES = 5_000

_MAGIC = re.compile(r"\s*%%?(kaji\w*)[ \t]+(.*)")
_WORD = re.compile(r"""(?:"[^"]*"?|'[^']*'?|[^\s"'])+""")
_SPEC = re.compile(r"(?:%kaji.* (?:-m|--model)[ =]|Kaji\.model *= *)[\"']?([\w-]+:[^\s\"']+)")


def install(shell: Any) -> None:
    shell.Completer.custom_matchers.append(_Matcher(shell))


def uninstall(shell: Any) -> None:
    matchers = shell.Completer.custom_matchers
    matchers[:] = [matcher for matcher in matchers if not isinstance(matcher, _Matcher)]


class _Matcher:
    matcher_api_version = 2
    matcher_priority = 10  # Ahead of Jedi, which then need not run.

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.__qualname__ = "kaji_nb"  # IPython takes a matcher for a function, and this for its name.

    def __call__(self, context: Any) -> dict[str, Any] | list[str]:
        if isinstance(context, str):  # IPython before 8.6 gives the word that it will replace, and no cell.
            line = self.shell.Completer.text_until_cursor
            typed, _, fitting = self._fitting(line, line)
            return [(line.removesuffix(typed) + choice)[len(line) - len(context) :] for choice in fitting]
        from IPython.core.completer import SimpleCompletion

        typed, kind, fitting = self._fitting(context.text_until_cursor, context.full_text)
        matches = [SimpleCompletion(choice, type=kind) for choice in fitting]
        return {"completions": matches, "matched_fragment": typed, "suppress": True}

    def _fitting(self, line: str, cell: str) -> tuple[str, str, Iterable[str]]:
        typed, kind, choices = self._choices(line, cell)
        return typed, kind, dict.fromkeys(c for c in choices if kind == "path" or c.startswith(typed))

    def _choices(self, line: str, cell: str) -> tuple[str, str, Iterable[str]]:
        """What is typed of the word at the cursor, what kind of word it is, and what it may become."""
        magic = _MAGIC.fullmatch(line)
        in_prompt = magic[1] in ("kaji", "kaji_fix") if magic else prompt_cell(cell)
        if in_prompt and line.count("`") % 2 and (name := re.search(r"`(\w*)$", line)):
            return name[1], "instance", self.variables(name[1])
        if not magic:
            return "", "", ()
        command = options.COMMANDS.get(magic[1])
        known = options.TURN if magic[1] == "kaji" else command.options if command else ()
        words = _WORD.findall(magic[2])
        typed = words.pop() if words and magic[2].endswith(words[-1]) else ""
        if equals := re.fullmatch(r"(--?[\w-]+)=(.*)", typed):
            words, typed = [*words, equals[1]], equals[2]
        pending, given, free = _read(words, known)
        if free and magic[1] == "kaji":
            return "", "", ()  # The prompt has begun.
        if pending:
            return self._values(pending, typed)
        if command and "FILE" in command.arguments and not free and not typed.startswith("-"):
            return typed, "path", _paths(typed)
        if magic[1] == "kaji_mcp" and not words:
            return typed, "keyword", ("add", "list", "remove")
        offered = [option for option in known if option.repeats or option not in given]
        return typed, "param", [flag for option in offered for flag in option.flags]

    def _values(self, option: Option, typed: str) -> tuple[str, str, Iterable[str]]:
        if option.value in ("PATH", "FILE"):
            return typed, "path", _paths(typed)
        sources: dict[str, Callable[[str], Iterable[str]]] = {
            "--model": self.models,
            "--session": self.sessions,
            "--allow": self.permissions,
            "-v": self.variables,
            "--into": self.variables,
            "--type": self.variables,
        }
        source = next((sources[flag] for flag in option.flags if flag in sources), None)
        typed = re.split(r"[^\w.]" if "--type" in option.flags else r"[\"',]", typed)[-1]
        with suppress(KajiError):  # Such as a setting that is not valid. The magic will report it.
            return typed, "value", list(source(typed)) if source else ()
        return typed, "", ()

    @property
    def magics(self) -> Any:
        return self.shell.magics_manager.registry["Kaji"]

    def variables(self, typed: str) -> list[str]:
        hidden = self.shell.user_ns_hidden
        names = (name for name in list(self.shell.user_ns) if type(name) is str and name not in hidden)
        return [name for name in names if typed.startswith("_") or not name.startswith("_")]

    def sessions(self, typed: str) -> list[str]:
        return [self.magics.resolved()["session"], *self.magics.notebook.sessions]

    def permissions(self, typed: str) -> list[str]:
        from kaji_nb.notebook.config.prompts import FULL
        from kaji_nb.runtime.tools import RISKS

        return [*RISKS, *self.magics.notebook.toolbox.tools(FULL)]

    def models(self, typed: str) -> list[str]:
        """Each vendor, its default model, and the specs used in this kernel. No vendor is asked."""
        from kaji_nb.providers.vendors import VENDORS

        history = self.shell.history_manager.input_hist_raw[-1_000:] if self.shell.history_manager else []
        used = [spec for source in history for spec in _SPEC.findall(source)]
        defaults = [f"{name}:{vendor.default_model}" for name, vendor in VENDORS.items()]
        prefixes = [f"{name}:" for name in (*VENDORS, "a2a")]
        specs = ["local", *prefixes, *defaults, *used, self.magics.resolved()["model"]]
        specs = [spec for spec in specs if isinstance(spec, str)]
        return [spec for spec in specs if isinstance(spec, str) and spec != typed]


def _read(words: Sequence[str], known: Sequence[Option]) -> tuple[Option | None, list[Option], list[str]]:
    """The option that waits for its value, those that are given, and the words that belong to none."""
    by_flag = {flag: option for option in known for flag in option.flags}
    pending, given, free = None, [], []
    for word in words:
        if pending:
            pending = None
        elif option := by_flag.get(word.partition("=")[0]):
            given.append(option)
            pending = option if option.value and "=" not in word else None
        else:
            free.append(word)
    return pending, given, free


def _paths(typed: str) -> list[str]:
    """Those that start as typed. One with spaces gets quotes."""
    quote = typed[0] if typed.startswith(("'", '"')) else ""
    start = re.split(r"[/\\]" if os.name == "nt" else "/", typed.removeprefix(quote))[-1]
    folder = typed[len(quote) : len(typed) - len(start)]
    paths = []
    with suppress(OSError, RuntimeError, ValueError), os.scandir(Path(folder).expanduser()) as entries:
        for entry in islice(entries, MAX_FILES):
            if entry.name.startswith(start) and (start or not entry.name.startswith(".")):
                path = folder + entry.name
                mark = quote or ('"' if " " in path else "")
                paths.append(mark + path + ("/" if entry.is_dir() else mark))
    return paths
