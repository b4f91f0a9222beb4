"""`kaji-nb replay`."""

import os
import sys
import warnings

from kaji_nb.core.errors import usage
from kaji_nb.importers.load import LogWarning, load
from kaji_nb.transcript.export import export


def print_log(file: str, format: str, session: str | None) -> None:
    with warnings.catch_warnings(record=True, action="always", category=LogWarning) as remarks:
        loaded = load(file, session)
    for remark in remarks or ():
        print(f"kaji-nb: warning: {remark.message}", file=sys.stderr)
    _write_out(export(loaded, format))


def _write_out(text: str) -> None:
    """In UTF-8, as a redirected stream on Windows is not by itself. An unbuffered one may take only part."""
    rest = memoryview(text.encode(errors="replace"))
    try:
        while rest:
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Else Python complains again at exit.
        if not isinstance(error, BrokenPipeError):  # As with `| head`.
            message = f"The output is incomplete: {error.strerror or error}"
            raise usage(message, "Mend that, or send it elsewhere.") from None
