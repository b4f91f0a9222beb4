"""`kaji-nb run`."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kaji_nb.core.errors import KajiError, usage

if TYPE_CHECKING:
    from kaji_nb.cli import Commands


def add_commands(commands: Commands) -> None:
    about = "execute a notebook from its own records, and fail on a miss or a changed result"
    parser = commands.add_parser("run", help=about, description=about.capitalize() + ".")
    parser.add_argument("notebook", metavar="NOTEBOOK", type=Path)
    parser.add_argument(
        "--replay",
        choices=["only", "auto", "off"],
        default="only",
        help="only (default): never call a model; auto: call it on a miss; off: always call it",
    )
    parser.add_argument("--trust", action="store_true", help="run recorded code that you have not signed")
    parser.add_argument("-o", "--output", metavar="OUT", type=Path, help="write the executed notebook here")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> bool:
    import nbformat

    from kaji_nb.core.files import read_text, save
    from kaji_nb.formats import ipynb

    path, output = options.notebook.resolve(), options.output
    notebook = nbformat.v4.to_notebook(ipynb.parse(read_text(path)))  # type: ignore[no-untyped-call]
    if output and not output.resolve().parent.is_dir():
        raise usage(f"There is no folder {output.parent}", "Make it first.")
    try:
        _execute(notebook, path, options)
    except KajiError as error:
        # A failed run never replaces the records that it came from, yet its new turns were paid for.
        if output and (output.resolve() != path or options.replay != "only"):
            kept = output.with_suffix(".failed.ipynb") if output.resolve() == path else output
            save(kept, ipynb.dump(notebook))
            error.hint = f"{error.hint} The run so far is in {kept}.".strip()
        raise
    if output:
        save(output, ipynb.dump(notebook))
    print(f"{options.notebook} ran to its end.")
    return True


def _execute(notebook: Any, path: Path, options: argparse.Namespace) -> None:
    from jupyter_client.kernelspec import NoSuchKernel
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError, DeadKernelError

    from kaji_nb.core.text import plain

    command = f"Command({str(path)!r}, {options.replay!r}, {options.trust})"
    setup = f"from kaji_nb.notebook.document import path as _path; _path.command = _path.{command}; del _path"
    current = 0

    async def tell_kernel(**_: object) -> None:
        assert client.kc
        reply = await client.async_wait_for_reply(client.kc.execute(setup, silent=True))
        if not reply or reply["content"]["status"] != "ok":
            hint = "Install it in that kernel's environment."
            raise usage("The notebook's kernel cannot import kaji-nb", hint)

    def note_cell(cell_index: int, **_: object) -> None:
        nonlocal current
        current = cell_index + 1

    client = NotebookClient(
        notebook, record_timing=False, on_notebook_start=tell_kernel, on_cell_start=note_cell
    )
    try:
        environment = {name: value for name, value in os.environ.items() if name != "JPY_SESSION_NAME"}
        client.execute(cwd=str(path.parent), env=environment)
    except CellExecutionError as error:
        cause = error.evalue if error.ename == "KajiError" else f"{error.ename}: {error.evalue}"
        raise KajiError("REPLAY_DIFFERED", f"Cell {current} of {path.name} failed. {plain(cause)}") from None
    except DeadKernelError:
        raise KajiError("REPLAY_DIFFERED", f"The kernel died in cell {current} of {path.name}") from None
    except NoSuchKernel as error:
        hint = "Install ipykernel, or choose a kernel that `jupyter kernelspec list` shows, and save."
        raise usage(f"There is no kernel named {error.name!r}", hint) from None
