"""`kaji-nb replay`."""

from __future__ import annotations

import argparse
import io
import os
import sys
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kaji_nb.cli import Commands

_FORMATS = ("text", "json", "markdown", "html", "python")


def add_commands(commands: Commands) -> None:
    about = "print a session, a notebook's turns or another agent's log; nothing is run"
    replay = commands.add_parser("replay", help=about, description=about.capitalize() + ".")
    replay.add_argument("file", metavar="FILE", help="any log that kaji_nb.load reads, a ZIP or a folder")
    replay.add_argument("--format", choices=_FORMATS, default="text", help="default: text")
    replay.add_argument("-s", "--session", metavar="NAME", help="which session, if it holds several")
    replay.set_defaults(run=_replay)


def _replay(options: argparse.Namespace) -> bool:
    from kaji_nb.importers.load import LogWarning, load
    from kaji_nb.transcript.export import export

    with warnings.catch_warnings(record=True, action="always", category=LogWarning) as remarks:
        session = load(options.file, options.session)
    for remark in remarks or ():
        print(f"kaji-nb: warning: {remark.message}", file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, a redirected stream is not UTF-8 by itself.
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        print(export(session, options.format), end="", flush=True)
    except BrokenPipeError:  # As with `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return True
