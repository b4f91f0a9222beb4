"""Record the tutorials again: `python -m tests.tutorials.record [NAME...]`.

Each notebook runs on a real kernel with the embedded model, and is then replayed once and saved.
Read the answers that it prints: they are a small model's.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import nbformat

from kaji_nb.formats import cell_requests
from tests.support.kernel import start_kernel
from tests.tutorials.takes import SERVERS, TAKES, Take

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
PATIENCE = 1800
CONSENT = 'aria-label="Consent"'
"""The question before the model is downloaded."""
WRITTEN = re.compile("[0-9a-f]{8}")
"""The id of a cell that a model wrote. Ours have names."""

# Silent and in a namespace of its own, so that no model is told of it.
_SCRIPT = """\
from unittest.mock import patch
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.testing import ScriptedProvider
patch.stopall()
if answers := {answers!r}:
    patch("kaji_nb.notebook.turn.setup.resolve", return_value=ScriptedProvider(*answers)).start()
"""


def record(name, replay):
    """`replay` is the mode of the first run. With `only`, no model is needed."""
    with tempfile.TemporaryDirectory() as home:
        path = shutil.copytree(NOTEBOOKS, Path(home, "notebooks")) / f"{name}.ipynb"
        if replay != "only":
            with serving(path.parent / SERVERS[name]) if name in SERVERS else nullcontext():
                run(path, replay, TAKES.get(name, {}))
        run(path, "only", {})
        shutil.copyfile(path, NOTEBOOKS / path.name)


def run(path, replay, takes):
    notebook, home = nbformat.read(path, 4), path.parent.parent / replay
    env = {
        "KAJI_MODEL": "local",
        "KAJI_REPLAY": replay,
        "KAJI_DATA_DIR": str(home / "data"),
        "IPYTHONDIR": str(home.with_name("ipython")),
        "JPY_SESSION_NAME": str(path),
    }
    with start_kernel(env, path.parent) as kernel:
        if replay == "off":
            notebook.cells = [cell for cell in notebook.cells if not WRITTEN.fullmatch(cell.id)]
        kernel.answer_for_cells = partial(cell_requests.answer, notebook.cells)
        for cell in [cell for cell in notebook.cells if cell["cell_type"] == "code"]:
            take = takes.get(cell.id, Take())
            if replay != "only":
                kernel.client.execute(f"exec({_SCRIPT.format(answers=take.script)!r}, {{}})", silent=True)
            ran = kernel.start(cell.source, cell_id=cell.id, allow_stdin=replay != "only")
            unused = answer(kernel, ran, take.clicks)
            if replay != "only":
                print(f"\n>>> {cell.source}\n{ran.text}", flush=True)
            if ran.status != "ok":
                sys.exit(f"{path.name} is unchanged, since its cell {cell.id} failed:\n{ran.error}")
            if unused and replay == "off":  # The notebook's prose tells of those clicks.
                sys.exit(f"{path.name} is unchanged, since its cell {cell.id} never asked for: {unused[0]}")
            cell.execution_count, cell.outputs = ran.reply["execution_count"], outputs_of(ran)
    nbformat.write(nbformat.from_dict(notebook), path)


def answer(kernel, cell, clicks):
    """Gives the clicks that were not needed."""
    clicks, question = iter(clicks), None
    while kernel.wait(lambda: cell.reply or cell.question(question), PATIENCE) is not cell.reply:  # noqa: B023
        click = "approve" if CONSENT in cell.card else next(clicks, None)
        if click is None:
            sys.exit(f"takes.py has no click for this question:\n{cell.card}")
        question = kernel.click(cell, *click.split(" ", 1), after=question)
    kernel.finish(cell)
    return list(clicks)


def outputs_of(cell):
    """As the page saves them: a card's last state, and each stream in one piece."""
    outputs = []
    for content in cell.outputs:
        # They are of a key that is thrown away.
        content.get("metadata", {}).get("kaji", {}).pop("signatures", None)
        kind = "execute_result" if "execution_count" in content else "display_data"
        kind = "stream" if "text" in content else kind
        if kind == "stream" and outputs and outputs[-1].get("name") == content["name"]:
            outputs[-1].text += content["text"]
        else:
            outputs.append(nbformat.v4.output_from_msg({"header": {"msg_type": kind}, "content": content}))
    return outputs


@contextmanager
def serving(script):
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as server:
        try:
            if not server.stdout.readline():  # It prints a line once it listens.
                sys.exit(f"{script.name} did not start.")
            yield
        finally:
            server.terminate()


def main():
    names = sorted(path.stem for path in NOTEBOOKS.glob("*.ipynb"))
    parser = argparse.ArgumentParser(prog="python -m tests.tutorials.record", description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"of {', '.join(names)}; by default all")
    modes = parser.add_mutually_exclusive_group()
    for flag, mode, about in (
        ("--missing", "auto", "ask the model only for turns that have no record"),
        ("--refresh", "only", "ask no model: replay and save, as after a change to the card"),
    ):
        modes.add_argument(flag, dest="replay", action="store_const", const=mode, default="off", help=about)
    options = parser.parse_args()
    chosen = [Path(name).stem for name in options.names] or names
    if unknown := set(chosen) - set(names):
        parser.error(f"there is no tutorial named {', '.join(sorted(unknown))}")
    for variable in [name for name in os.environ if name.startswith("KAJI_") and name != "KAJI_CACHE_DIR"]:
        del os.environ[variable]
    for name in chosen:
        record(name, options.replay)
        print(f"Saved {name}.ipynb", flush=True)


if __name__ == "__main__":
    main()
