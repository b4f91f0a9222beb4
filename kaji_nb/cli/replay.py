"""`kaji-nb replay`."""

import io
import os
import sys
import warnings

from kaji_nb.importers.load import LogWarning, load
from kaji_nb.transcript.export import export


def print_log(file: str, format: str, session: str | None) -> None:
    with warnings.catch_warnings(record=True, action="always", category=LogWarning) as remarks:
        loaded = load(file, session)
    for remark in remarks or ():
        print(f"kaji-nb: warning: {remark.message}", file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, a redirected stream is not UTF-8 by itself.
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        print(export(loaded, format), end="", flush=True)
    except BrokenPipeError:  # As with `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
