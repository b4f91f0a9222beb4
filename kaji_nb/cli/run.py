"""`kaji-nb run`."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import NoSuchKernel
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.files import read_text, save
from kaji_nb.core.text import plain
from kaji_nb.formats import ipynb

_VERSION = "__import__('kaji_nb').__version__"


def run_notebook(file: Path, replay: str, trust: bool, output: Path | None) -> None:
    path = file.resolve()
    notebook = nbformat.v4.to_notebook(ipynb.parse(read_text(path)))  # type: ignore[no-untyped-call]
    if output and not output.resolve().parent.is_dir():
        raise usage(f"There is no folder {output.parent}", "Make it first.")
    try:
        _execute(notebook, path, replay, trust)
    except KajiError as error:
        # A failed run never replaces the records that it came from, yet its new turns were paid for.
        if output and (output.resolve() != path or replay != "only"):
            kept = output.with_suffix(".failed.ipynb") if output.resolve() == path else output
            save(kept, ipynb.dump(notebook))
            error.hint = f"{error.hint} The run so far is in {kept}.".strip()
        raise
    if output:
        save(output, ipynb.dump(notebook))
    print(f"{file} ran to its end.")


def _execute(notebook: Any, path: Path, replay: str, trust: bool) -> None:
    command = f"Command({str(path)!r}, {replay!r}, {trust})"
    setup = f"from kaji_nb.notebook.document import file as _file; _file.command = _file.{command}; del _file"
    current = 0

    async def tell_kernel(**_: object) -> None:
        assert client.kc
        asked = client.kc.execute("", user_expressions={"it": _VERSION}, silent=True)
        found = (await client.async_wait_for_reply(asked) or {})["content"]["user_expressions"]["it"]
        if found["status"] != "ok":
            hint = "Install it in that kernel's environment."
            raise usage("The notebook's kernel cannot import kaji-nb", hint)
        if (theirs := found["data"]["text/plain"].strip("'")) != (ours := version("kaji-nb")):
            message = f"The notebook's kernel has kaji-nb {theirs}, and this command is {ours}"
            raise usage(message, "Install the same version in both.")
        reply = await client.async_wait_for_reply(client.kc.execute(setup, silent=True))
        if not reply or reply["content"]["status"] != "ok":  # Else it would run without its rules of replay.
            raise usage("The notebook's kernel has another build of kaji-nb", "Install the same one in both.")

    def note_cell(cell_index: int, **_: object) -> None:
        nonlocal current
        current = cell_index + 1

    client = NotebookClient(
        notebook, record_timing=False, on_notebook_start=tell_kernel, on_cell_start=note_cell
    )
    try:
        environment = {name: value for name, value in os.environ.items() if name != "JPY_SESSION_NAME"}
        client.execute(cwd=str(path.parent), env=environment | {"KAJI_REPLAY": replay})
    except CellExecutionError as error:
        cause = error.evalue if error.ename == "KajiError" else f"{error.ename}: {error.evalue}"
        raise KajiError("REPLAY_DIFFERED", f"Cell {current} of {path.name} failed. {plain(cause)}") from None
    except DeadKernelError:
        raise KajiError("REPLAY_DIFFERED", f"The kernel died in cell {current} of {path.name}") from None
    except NoSuchKernel as error:
        hint = "Install ipykernel, or choose a kernel that `jupyter kernelspec list` shows, and save."
        raise usage(f"There is no kernel named {error.name!r}", hint) from None
