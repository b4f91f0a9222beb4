"""The magics' options."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from kaji_nb.core.errors import usage


@dataclass(frozen=True)
class Option:
    name: str
    flags: tuple[str, ...]
    help: str
    value: str = ""
    """What the help calls its value. A switch has none."""
    convert: Callable[[str], object] = str
    repeats: bool = False
    is_list: bool = False
    """Commas may stand between its values."""


def _dollars(text: str) -> float:
    return float(text.removeprefix("$"))


SESSION = Option("session", ("-s", "--session"), "a named session", "NAME")
MODEL = Option("model", ("-m", "--model"), "the model, such as anthropic:NAME or local", "SPEC")
TURN = (
    MODEL,
    SESSION,
    Option(
        "allow",
        ("--allow",),
        "approve a tool by name, or every tool up to a risk",
        "X",
        repeats=True,
        is_list=True,
    ),
    Option("no_tools", ("--no-tools",), "answer without tools"),
    Option("max_steps", ("--max-steps",), "the most requests to the model", "N", int),
    Option("budget", ("--budget",), "send no more requests once the turn has cost this", "USD", _dollars),
    Option(
        "variables",
        ("-v", "--variable"),
        "attach a variable; a figure goes as an image",
        "NAME",
        repeats=True,
        is_list=True,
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
