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


@dataclass(frozen=True)
class Command:
    """A line magic other than `%kaji`."""

    function: str
    """In `commands/`, and imported on first use. It gets the kernel's state, the words and the options."""
    options: Sequence[Option]
    help: str
    arguments: str = ""
    takes_text: bool = False
    """The rest of its line is prose, and no words."""


def _dollars(text: str) -> float:
    return float(text.removeprefix("$"))


SESSION = Option("session", ("-s", "--session"), "a named session", "NAME")
MODEL = Option("model", ("-m", "--model"), "the model, such as anthropic:NAME or local", "SPEC")
_CODE = Option("code", ("--code",), "put the last turn's working code in a new cell")
_CONTEXT = Option("context", ("--context",), "also show the context that was sent")
_FORCE = Option("force", ("--force",), "also overwrite what you have changed since")
TURN = (
    Option("agent", ("--agent",), "run the kaji_nb.Agent that this variable holds", "NAME"),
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
    Option(
        "files", ("-f", "--file"), "attach text, an image, a PDF, a table or a notebook", "PATH", repeats=True
    ),
    Option("encoding", ("--encoding",), "the encoding of attached text, such as cp1252", "NAME"),
    Option("into", ("--into",), "bind the answer to a variable", "NAME"),
    Option("type", ("--type",), 'validate the answer as a type, such as "list[int]"', "EXPR"),
    Option("cell", ("--cell",), "put the code in a new cell below, and run nothing"),
    Option("write", ("--write",), "let the model add, edit, delete and run cells of this notebook"),
    Option("keep", ("--keep",), "when the turn ends, put its code and answer in its place, as plain cells"),
    Option("live", ("--live",), "ask the model even if there is a record"),
    Option("dry_run", ("--dry-run",), "show the exact request, and send nothing"),
)
_FOR_FIX = ("model", "session", "allow", "budget", "variables", "write", "live", "dry_run")
COMMANDS = {
    "kaji_status": Command(
        "reports.show_status",
        (SESSION, MODEL),
        "Show the model, what the session has cost, what runs unasked, and the tape.",
    ),
    "kaji_tools": Command(
        "reports.show_tools", (SESSION, MODEL), "List the model's tools, with their risks."
    ),
    "kaji_history": Command("reports.show_history", (SESSION, _CODE, _CONTEXT), "Show the session's turns."),
    "kaji_reset": Command(
        "transfers.reset", (SESSION,), "Forget the conversation and what was always allowed. Variables stay."
    ),
    "kaji_compact": Command(
        "compact.compact",
        (SESSION, MODEL),
        "Have the model summarise all turns but the last, to save tokens.",
    ),
    "kaji_fix": Command(
        "fix.fix",
        [option for option in TURN if option.name in _FOR_FIX],
        "Send the last error with its cell, and put the corrected cell below. --write mends it in place.",
        takes_text=True,
    ),
    "kaji_keep": Command(
        "keep.keep_turns",
        (SESSION, Option("every", ("--all",), "keep every turn of the notebook")),
        "Put a turn's code and answer in the place of its prompt, as plain cells. By default, the last turn.",
        "[TURN]",
    ),
    "kaji_undo": Command(
        "undo.undo",
        (SESSION, _FORCE),
        "Take back the last turn: its variables, its file edits and its place in the conversation.",
    ),
    "kaji_replay": Command(
        "replay.play",
        (SESSION,),
        "Play the session, one of its turns, or a log file, with a timeline. Nothing runs.",
        "[TURN] [FILE]",
    ),
    "kaji_fork": Command(
        "transfers.fork",
        (SESSION,),
        "Start a new session with the conversation up to a turn, by default the last.",
        "[TURN] [NEW_NAME]",
    ),
    "kaji_save": Command(
        "transfers.save",
        (SESSION, Option("force", ("--force",), "replace a file that holds something else")),
        "Write the session to a file: .jsonl to load again, or .html, .md, .py, .json or .txt.",
        "FILE",
    ),
    "kaji_load": Command(
        "transfers.resume",
        (SESSION,),
        "Add the turns of a saved session, a notebook or another agent's log to the session. Nothing runs.",
        "FILE",
    ),
    "kaji_tape": Command(
        "transfers.use_tape",
        (
            Option("trust", ("--trust",), "let the tape's recorded code run unasked, once you have read it"),
            Option("read_only", ("--read-only",), "keep new records in this notebook, and off the tape"),
        ),
        "Say where records come from: by default this notebook. An .ipynb is read; a .jsonl also grows.",
        "[FILE]",
    ),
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
