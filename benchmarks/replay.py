"""What a turn adds to a notebook, and how loading, replaying and the player grow with the log."""

import os
import random
import statistics
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import nbformat
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import kaji_nb
from kaji_nb.events.models import MessageDelta, ReasoningStarted, UserMessage
from kaji_nb.events.session import Session
from kaji_nb.notebook.display.player.frame_renderer import FrameRenderer
from kaji_nb.notebook.undo.file_watch import MAX_LISTED
from kaji_nb.testing import ScriptedProvider, call

SENTENCE = "Revenue fell most in the north, by about a fifth. "


class Headless:
    """A kernel that nobody watches, in this process, so that all its CPU time is counted."""

    _allow_stdin = False


def restart(shell, path):
    os.environ["JPY_SESSION_NAME"] = str(path)
    shell.reset()
    shell.run_line_magic("reload_ext", "kaji_nb")


def run(shell, prompt, *answers):
    """One turn, as the cell that a notebook would save."""
    outputs = []

    def publish(data, metadata=None, **_):
        outputs.append(nbformat.v4.new_output("display_data", data, metadata=metadata or {}))

    shell.display_pub.publish = publish
    kaji_nb.ask(prompt, model=ScriptedProvider(*answers), allow="write")
    return nbformat.v4.new_code_cell(f"%%kaji\n{prompt}", outputs=outputs)


def size(cell):
    return len(nbformat.writes(nbformat.v4.new_notebook(cells=[cell])).encode())


def sizes(shell, folder):
    print("Bytes that a turn of prose adds, streamed a character at a time. Target: 4 × its text + 4,096.")
    restart(shell, folder / "sizes.ipynb")
    for earlier, sentences in [(0, 1), (0, 40), (0, 2000), (500, 1)]:
        for number in range(earlier):
            run(shell, f"turn {number}", "Noted.")
        text = SENTENCE * sentences
        cell = run(shell, f"Say {sentences}, after {earlier}.", list(text))
        added = size(cell) - size(nbformat.v4.new_code_cell(cell.source))
        print(
            f"  {len(text):>7,} characters after {earlier:>3} turns: {added:>7,}, of {4 * len(text) + 4096:,}"
        )


def replay_time(shell, path, turns):
    restart(shell, path)
    step = call("run_python", code="total = globals().get('total', 0) + 1\nprint(total)")
    cells = [run(shell, f"turn {number}", step, SENTENCE) for number in range(turns)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    times = []
    for _ in range(3):
        began = time.process_time()
        restart(shell, path)
        replayed = [run(shell, f"turn {number}") for number in range(turns)]
        times.append(time.process_time() - began)
        assert shell.user_ns["total"] == turns
        assert [cell.outputs for cell in replayed] == [cell.outputs for cell in cells]
    return min(times)


def listing(shell, folder):
    """Undo lists the working folder before and after each call."""
    for number in range(MAX_LISTED):
        Path(f"{number}.csv").touch()
    return replay_time(shell, folder / "listing.ipynb", 50)


def player():
    session = Session()
    words = (MessageDelta(delta=f"word{n}" + ("\n\n" if n % 50 == 0 else " ")) for n in range(9_998))
    for event in (UserMessage(content="Go."), ReasoningStarted(), *words):
        session.append(event, "turn")
    renderer = FrameRenderer(session)
    print("CPU time for a frame of the player, in one turn of 10,000 events.")
    for name, places in [
        ("playing", range(0, 10_000, 5)),
        ("scrubbing", random.Random(0).sample(range(10_000), 60)),
    ]:
        times = []
        for place in places:
            began = time.process_time()
            renderer.card(place)
            times.append(1000 * (time.process_time() - began))
        print(f"  {name}: median {statistics.median(times):.1f} ms, worst {max(times):.0f} ms")


def main():
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as empty, chdir(empty):
        os.environ.update(KAJI_DATA_DIR=name, IPYTHONDIR=name, KAJI_REPLAY="auto")
        shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
        shell.kernel = Headless()
        sizes(shell, Path(name))
        few, many = (replay_time(shell, Path(name, f"{turns}.ipynb"), turns) for turns in (50, 500))
        print(f"Loading and replaying 50 turns: {few:.2f} s of CPU; 500: {many:.2f} s.")
        print(f"  That is {many / few:.1f} times as long. Target: 12.")
        added = (listing(shell, Path(name)) - few) / 50
        print(f"  With {MAX_LISTED:,} files in the working folder, a call takes {added * 1000:.0f} ms more.")
        shell.run_line_magic("unload_ext", "kaji_nb")
    player()


if __name__ == "__main__":
    main()
