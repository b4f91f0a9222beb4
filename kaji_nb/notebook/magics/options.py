"""A magic's options. They end at the first word that is none, and the prompt after them stays literal."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from kaji_nb.events.errors import KajiError

_FLAG = re.compile(r"\s*(--(?=\s|$)|--?[A-Za-z][\w-]*(?=[\s=]|$))")
_VALUE = re.compile(r"""(?:=|\s+)(?:"([^"]*)"|'([^']*)'|(?!--?[A-Za-z])(\S+))""")
_WORD = re.compile(r"\s+\S+")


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
    Option(
        "variables",
        ("-v", "--variable"),
        "attach a variable; a figure goes as an image",
        "NAME",
        repeats=True,
    ),
    Option("files", ("-f", "--file"), "attach a text file, an image or a PDF", "PATH", repeats=True),
    Option("into", ("--into",), "bind the answer to a variable", "NAME"),
    Option("type", ("--type",), 'validate the answer as a type, such as "list[int]"', "EXPR"),
    Option("cell", ("--cell",), "put the code in a new cell below, and run nothing"),
    Option("live", ("--live",), "ask the model even if there is a record"),
    Option("dry_run", ("--dry-run",), "show the exact request, and send nothing"),
)
COMMANDS: dict[str, Sequence[Option]] = {
    "kaji_status": (SESSION, MODEL),
    "kaji_tools": (SESSION, MODEL),
    "kaji_history": (
        SESSION,
        Option("code", ("--code",), "put the last turn's working code in a new cell"),
        Option("context", ("--context",), "also show the context that was sent"),
    ),
    "kaji_reset": (SESSION,),
    "kaji_fix": [o for o in TURN if o.name in ("model", "session", "budget", "variables", "live", "dry_run")],
    "kaji_undo": (SESSION, Option("force", ("--force",), "also overwrite what you have changed since")),
    "kaji_replay": (SESSION,),
    "kaji_fork": (SESSION,),
    "kaji_save": (SESSION,),
    "kaji_load": (SESSION,),
    "kaji_tape": (Option("trust", ("--trust",), "let the tape's recorded code run unasked"),),
}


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
        text, position = (found[found.lastindex or 0], found.end()) if found else ("", position)
        # A type such as dict[str, int] needs no quotes.
        while text.count("[") > text.count("]") and (more := _WORD.match(line, position)):
            text, position = text + more[0], more.end()
        try:
            value = option.convert(text)
        except ValueError:
            found = None
        if not found:
            raise usage(f"{flag[1]} needs a value", f"Write {flag[1]} {option.value}: {option.help}.")
        given[option.name] = [*given.get(option.name, []), value] if option.repeats else value
    return given, line[position:].strip()


def parse_command(name: str, line: str, most: int = 0) -> tuple[dict[str, Any], list[str]]:
    """The options of a command, wherever they stand, and its at most `most` other words."""
    given, line = parse(line, COMMANDS[name])
    words: list[str] = []
    while word := _VALUE.match(f" {line}"):
        words.append(word[word.lastindex or 0])
        later, line = parse(line[word.end() - 1 :], COMMANDS[name])
        given |= later
    if extra := words[most:] or line.split():
        hint = "Put a path with spaces in quotes." if most else ""
        raise usage(f"%{name} does not understand {extra[0]!r}", f"{hint} See %{name}?".strip())
    return given, words


def number_and_name(words: Sequence[str], example: str) -> tuple[int | None, str]:
    """In either order, and both optional."""
    numbers = [word for word in words if word.removeprefix("-").isdecimal()]
    names = [word for word in words if word not in numbers]
    if len(numbers) > 1 or len(names) > 1:
        raise usage("This command takes one turn and one name at most", f"Write, for example, {example}.")
    return int(numbers[0]) if numbers else None, "".join(names)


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
