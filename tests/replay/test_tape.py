"""A `.jsonl` tape under crashes, company and editors."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from kaji_nb import Agent, KajiError, load
from kaji_nb.formats import jsonl
from kaji_nb.formats.records import Record
from kaji_nb.replay import cache
from kaji_nb.replay.tape import Tape
from kaji_nb.testing import ScriptedProvider

WRITER = """
import itertools, sys
from pathlib import Path
from kaji_nb.formats import jsonl
for n in itertools.count():
    events = [{"type": "user.message", "content": f"{sys.argv[2]} {n}", "metadata": {"x": "é" * 100_000}}]
    entry = {"format": "kaji-nb/turn", "version": 1, "session": "s", "turn": str(n), "events": events}
    jsonl.append(Path(sys.argv[1]), entry)
    print(events[0]["content"], flush=True)
"""


def record(prompt):
    return Record.of(Agent(ScriptedProvider(f"Réponse to {prompt}")).run(prompt))


def read(path):
    warnings = []
    return sorted(key.prompt for key in Tape.read(path, warnings.append).records), warnings


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "tape.jsonl"
    for prompt in "ab":
        jsonl.append(path, record(prompt).to_json())
    return path


def test_two_writers_that_are_killed_leave_every_finished_turn_whole(tmp_path):
    path, finished = tmp_path / "tape.jsonl", []
    with ExitStack() as stack:
        commands = ([sys.executable, "-c", WRITER, path, name] for name in "xy")
        writers = [
            stack.enter_context(subprocess.Popen(c, stdout=subprocess.PIPE, text=True)) for c in commands
        ]
        try:
            finished += [writer.stdout.readline().strip() for _ in range(20) for writer in writers]
        finally:
            for writer in writers:
                writer.kill()
        finished += [line.strip() for writer in writers for line in writer.stdout if line.endswith("\n")]
    assert set(finished) <= set(read(path)[0])


@pytest.mark.parametrize("racing", [False, True])
def test_a_line_torn_at_any_byte_costs_only_itself(path, racing):
    whole, later = path.read_bytes(), record("c").to_json()
    jsonl.append(other := path.with_name("other.jsonl"), later)
    first = whole.index(b"\n") + 1
    for end in [*range(1, 30), *range(first + 1, len(whole) - 1, 7)]:
        kept = ["a"] * (end > first)
        path.write_bytes(whole[:end])
        assert read(path)[0] == kept
        if racing:  # The other kernel had looked at the file's end before the crash.
            path.write_bytes(whole[:end] + other.read_bytes())
        else:
            jsonl.append(path, later)
        prompts, [warning] = read(path)
        assert prompts == [*kept, "c"] and "cut off" in warning


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_tape_as_an_editor_saves_it_reads_and_grows_like_a_clean_one(path, encoding):
    text = "My tape\n\n" + path.read_text().replace("\n", " \r\n\r\n")
    path.write_bytes(text.rstrip().encode(encoding))
    assert read(path) == (["a", "b"], [])
    Tape.read(path, print).add(record("c"), ("", 0))
    assert [turn.text for turn in load(path).turns] == [f"Réponse to {prompt}" for prompt in "abc"]


def test_damage_in_the_middle_names_its_line(path):
    first, second = path.read_text().splitlines()
    path.write_text(f"{first}\n<<<<<<< HEAD\n{second}\n")
    with pytest.raises(KajiError, match="Line 2 is damaged"):
        read(path)


def test_the_cache_drops_its_oldest_entries_to_stay_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("KAJI_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 10_000)
    for number in range(50):
        (newest := cache.Cache(tmp_path / f"{number % 3}.ipynb")).put(number, {"n": number, "x": "x" * 900})
        assert sum(file.stat().st_size for file in tmp_path.rglob("*.json")) <= 10_000
    assert 49 in [entry["n"] for _, entry in newest.entries()]
