"""A magic's options. They end at the first word that is none, and the prompt after them stays literal."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from kaji_nb.events.errors import KajiError

_FLAG = re.compile(r"\s*(--(?=\s|$)|--?[A-Za-z][\w-]*(?=[\s=]|$))")
_VALUE = re.compile(r"""(?:=|\s+)(?:"([^"]*)"|'([^']*)'|(?!--?[A-Za-z])(\S+))""")


@dataclass(frozen=True)
class Option:
    name: str
    flags: tuple[str, ...]
    help: str
    value: str = ""
    """What the help calls its value. A switch has none."""
    convert: Callable[[str], object] = str
    repeats: bool = False


SESSION = Option("session", ("-s", "--session"), "a named session", "NAME")
MODEL = Option("model", ("-m", "--model"), "the model, such as anthropic:NAME or local", "SPEC")
TURN = (
    MODEL,
    SESSION,
    Option("allow", ("--allow",), "approve a tool by name, or every tool up to a risk", "X", repeats=True),
    Option("no_tools", ("--no-tools",), "answer without tools"),
    Option("max_steps", ("--max-steps",), "the most requests to the model", "N", int),
    Option("budget", ("--budget",), "send no more requests once the turn has cost this", "USD", float),
)


def parse(line: str, options: Collection[Option]) -> tuple[dict[str, Any], str]:
    """The options by name, and the rest of the line."""
    known = {flag: option for option in options for flag in option.flags}
    given: dict[str, Any] = {}
    position = 0
    while flag := _FLAG.match(line, position):
        position = flag.end()
        if flag[1] == "--":
            break
        if flag[1] not in known:
            raise usage(f"There is no option {flag[1]}", suggest(flag[1], known))
        option = known[flag[1]]
        if not option.value:
            given[option.name] = True
            continue
        found = _VALUE.match(line, position)
        try:
            value = option.convert(found[found.lastindex or 0] if found else "")
        except ValueError:
            found = None
        if not found:
            raise usage(f"{flag[1]} needs a value", f"Write {flag[1]} {option.value}: {option.help}.")
        given[option.name] = [*given.get(option.name, []), value] if option.repeats else value
        position = found.end()
    return given, line[position:].strip()


def describe(options: Collection[Option]) -> str:
    return "\n".join(
        f"  {', '.join(option.flags) + ' ' + option.value:24}{option.help}" for option in options
    )


def suggest(word: str, choices: Collection[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(word, list(choices), n=1)
    return f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(choices)}." if choices else ""


def usage(message: str, hint: str = "") -> KajiError:
    return KajiError("INVALID_USAGE", message, hint=hint)
