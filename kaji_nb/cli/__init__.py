"""The `kaji-nb` command line. A command's module is imported only when it runs."""

import argparse
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

from kaji_nb.core.errors import KajiError


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds a command as Ctrl-C does."""


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(argv))
    try:
        command = resolve_name(f"{__name__}.{options.pop('function')}")
        with _unwinding_on_sigterm():
            return 1 if command(**options) is False else 0
    except KajiError as error:
        print(f"kaji-nb: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        return 143 if isinstance(stop, Terminated) else 130


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    def terminate(*_: object) -> None:
        raise Terminated

    is_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, terminate) if is_main else None
    try:
        yield
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kaji-nb", description="An agent that lives in your Jupyter kernel.")
    parser.add_argument("--version", action="version", version=f"kaji-nb {version('kaji-nb')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, function: str, about: str) -> argparse.ArgumentParser:
        """`function` gets the arguments by name, and returns False or raises if it fails."""
        added = commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.")
        added.set_defaults(function=function)
        return added

    about = "check the installation, and try the model with one small tool turn"
    add = command("doctor", "doctor:examine", about).add_argument
    add("-m", "--model", metavar="SPEC", help="default: KAJI_MODEL, else as %%%%kaji chooses")

    about = "write the tutorials to a folder, overwriting nothing"
    add = command("init", "init:write_tutorials", about).add_argument
    add("folder", metavar="DIR", nargs="?", type=Path, default=Path())

    about = "list the tool packs, with their tools, risks and needs"
    add = command("integrations", "integrations:list_packs", about).add_argument
    add("--json", dest="as_json", action="store_true", help="print JSON, with each tool's schema")

    connect = command("connect", "integrations:connect", "give a tool pack access to an account")
    disconnect = command("disconnect", "integrations:disconnect", "revoke and delete a tool pack's access")
    for add in (connect.add_argument, disconnect.add_argument):
        add("pack", metavar="PACK", help="such as gmail")
        add("--principal", default="user", help="whose account it is (default: user)")
    add = connect.add_argument
    add("--no-browser", action="store_true", help="only print the address of the consent page")
    add("--port", type=int, default=0, help="the local port that receives the consent")
    disconnect.add_argument("--force-local", action="store_true", help="delete the grant without revoking it")

    about = "print a session, a notebook's turns or another agent's log; nothing is run"
    add = command("replay", "replay:print_log", about).add_argument
    add("file", metavar="FILE", help="any log that kaji_nb.load reads, a ZIP or a folder")
    formats = ("text", "json", "markdown", "html", "python")
    add("--format", choices=formats, default="text", help="default: text")
    add("-s", "--session", metavar="NAME", help="which session, if it holds several")

    about = "execute a notebook from its own records, and fail on a miss or a changed result"
    add = command("run", "run:run_notebook", about).add_argument
    add("file", metavar="NOTEBOOK", type=Path)
    about = "only (default): never call a model; auto: call it on a miss; off: always call it"
    add("--replay", choices=["only", "auto", "off"], default="only", help=about)
    add("--trust", action="store_true", help="run recorded code that you have not signed")
    add("-o", "--output", metavar="OUT", type=Path, help="write the executed notebook here")

    about = "turn a notebook's turns into plain cells, which run without kaji-nb"
    add = command("export", "export:export_notebook", about).add_argument
    add("file", metavar="NOTEBOOK", type=Path)
    add("-o", "--output", metavar="OUT", type=Path, required=True, help="write the plain notebook here")
    about = "then run it in a fresh kernel, and fail if a cell fails or shows something else"
    add("--check", dest="check_it", action="store_true", help=about)

    about = "have the model write or mend a notebook, and check that it runs from top to bottom"
    add = command("write", "write:write_notebook", about).add_argument
    add("file", metavar="NOTEBOOK", type=Path, help="a new one, or one to mend or extend")
    add("task", metavar="TASK")
    add("-m", "--model", metavar="SPEC", help="default: KAJI_MODEL, else as %%%%kaji chooses")
    about = "attach a text file, an image or a PDF"
    add("-f", "--file", dest="files", metavar="FILE", type=Path, action="append", default=[], help=about)
    about = "approve a tool by name, or every tool up to a risk; cells need `write`"
    add("--allow", metavar="X", action="append", default=[], help=about)
    add("--max-steps", metavar="N", type=int, help="the most requests to the model in one turn")
    add("--budget", metavar="USD", type=float, help="send no more requests once all have cost this")
    add("-o", "--output", metavar="OUT", type=Path, help="write the result here, and leave NOTEBOOK as it is")
    add("--no-check", dest="check_it", action="store_false", help="do not run the result in a fresh kernel")

    about = "write a notebook's records to NOTEBOOK.kaji.jsonl, where it finds them without its outputs"
    command("tape", "tape:write_tape", about).add_argument("file", metavar="NOTEBOOK", type=Path)

    about = "show a notebook's recorded code, and sign it so that it replays unasked"
    add = command("trust", "trust:sign_notebook", about).add_argument
    add("path", metavar="NOTEBOOK", type=Path, help="a notebook, with the tape beside it, or a .jsonl tape")
    add("-y", "--yes", action="store_true", help="in a terminal, sign without asking")
    return parser
