"""A lesson that survives git: `kaji-nb tape`, and tapes that notebooks name and share."""

import json
import subprocess
import sys

import jupytext
import papermill
import pytest

from tests.cli.kit import kaji, read, write
from tests.support.book import SETUP, Page, python
from tests.support.manual import blocks, page

ALLOWED = "%%kaji --allow write"
PLOT = "import matplotlib.pyplot as plt\nplt.plot(xs)"


def tool(folder, *arguments):
    subprocess.run([sys.executable, "-m", *arguments], cwd=folder, check=True, capture_output=True)


def lines_on(tape):
    return [json.loads(line) for line in tape.read_text().splitlines()]


def prompts_on(tape):
    return [line["events"][0]["content"] for line in lines_on(tape) if "events" in line]


def open_stripped(book, user):
    """As nbstripout leaves it: with no outputs, and with numbers for ids."""
    book.cells = [Page(cell.source, str(number)) for number, cell in enumerate(book.cells)]
    book.reopen(user)


@pytest.fixture
def lesson(book, capsys):
    book.add("xs = [1]")
    book.add(f"{ALLOWED}\nAdd to it.", python("xs.append(2)"), "Added two.")
    book.add(f"{ALLOWED}\nAdd a nine.", python("xs.append(9)"), "Added nine.")
    book.add("%kaji_undo")
    book.add(f"{ALLOWED}\nAdd to it.", python("xs.append(3)"), "Added three.")
    book.save()
    assert kaji(capsys, "tape", book.path) == (0, "")
    return book


@pytest.fixture
def no_key(lesson):
    lesson.kernel.run("import os\nos._saved = dict(os.environ)")
    names = "[name for name in os.environ if name.startswith(('OPENAI', 'ANTHROPIC', 'KAJI_MODEL'))]"
    lesson.kernel.run(f"for name in {names}: del os.environ[name]")
    yield lesson
    lesson.kernel.run("import os\nos.environ.update(vars(os).pop('_saved'))")


@pytest.mark.slow
def test_a_lesson_survives_nbstripout_and_jupytext(lesson, capsys, monkeypatch):
    lesson.add(f"{ALLOWED}\nPlot it, won't you?", python(PLOT), "A line.")
    lesson.add("assert xs == [1, 2, 3]")
    lesson.save()
    path, tape = lesson.path.rename(lesson.folder / "lesson.ipynb"), lesson.folder / "lesson.kaji.jsonl"
    assert kaji(capsys, "tape", path) == (0, "")
    before = tape.read_bytes()
    assert lines_on(tape)[-1]["pictures"]

    [commands] = [block for block in blocks(page("how-to/teach.md"), "sh") if "jupytext" in block]
    for command in commands.splitlines():
        tool(lesson.folder, *command.split())
    compile(script := path.with_suffix(".py").read_text(), "", "exec")
    jupytext.write(jupytext.reads(script, "py:percent"), path)
    assert "kaji-nb/turn" not in path.read_text()
    assert kaji(capsys, "tape", path) == (0, "") and tape.read_bytes() == before

    monkeypatch.setenv("KAJI_DATA_DIR", str(lesson.folder / "student"))
    status, said = kaji(capsys, "run", path)
    assert status == 1 and "kaji-nb trust" in said
    assert kaji(capsys, "trust", path) == (0, "") and kaji(capsys, "run", path) == (0, "")
    assert kaji(capsys, "export", path, "-o", out := lesson.folder / "out.ipynb") == (0, "")
    assert "xs.append(3)" in out.read_text() and "xs.append(9)" not in out.read_text()


def test_its_author_is_not_asked_and_a_student_is_asked_once(lesson):
    before = (tape := lesson.folder / "book.kaji.jsonl").read_bytes()
    open_stripped(lesson, "me")
    assert {cell.status for cell in lesson.run_all()} == {"ok"} and lesson.kernel.value("xs") == [1, 2, 3]

    open_stripped(lesson, "student")
    for cell in lesson.cells:
        lesson.run(cell, clicks=["approve"] * cell.source.startswith("%%kaji"))
    lesson.reopen("student")
    assert {cell.status for cell in lesson.run_all()} == {"ok"} and lesson.kernel.value("xs") == [1, 2, 3]
    assert not lesson.model.requests and tape.read_bytes() == before


def test_a_script_that_is_opened_as_a_notebook_finds_the_tape(lesson):
    lesson.path.unlink()
    lesson.path = lesson.path.with_suffix(".py")
    lesson.cells = [Page(cell.source) for cell in lesson.cells]
    lesson.restart()
    lesson.model.requests.clear()
    assert {cell.status for cell in lesson.run_all()} == {"ok"} and lesson.kernel.value("xs") == [1, 2, 3]
    assert not lesson.model.requests


def test_a_student_keeps_an_edit(lesson):
    open_stripped(lesson, "student")
    lesson.cells[3:] = []
    for cell, clicks in zip(lesson.cells, ([], [], ["edit xs.append(7)"]), strict=True):
        lesson.run(cell, clicks=clicks)
    lesson.reopen("student")
    lesson.run_all()
    assert lesson.kernel.value("xs") == [1, 7] and not lesson.model.requests


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_student_with_no_key_who_rewords_a_prompt_is_offered_its_record(no_key, is_saved):
    book = no_key
    open_stripped(book, "me")
    (reworded := book.cells[-1]).source = f"{ALLOWED}\nPlease make the list longer."
    if is_saved:
        book.reopen("me")
    book.run(book.cells[0]), book.run(book.cells[1])

    refused = book.run(reworded, clicks=["reject"])
    assert "No model is set up" in refused.error and book.kernel.value("xs") == [1]
    replayed = book.run(reworded, clicks=["approve"])
    assert "Added three." in replayed.text and "Add to it." in replayed.text
    assert book.kernel.value("xs") == [1, 3] and not book.model.requests


def test_a_file_that_is_no_tape_is_left_alone(lesson, capsys):
    (tape := lesson.folder / "book.kaji.jsonl").write_text('{"mine": 1}\n')
    status, said = kaji(capsys, "tape", lesson.path)
    assert status == 1 and "other than kaji-nb's records" in said and tape.read_text() == '{"mine": 1}\n'


def test_a_notebook_without_records_makes_no_tape(tmp_path, capsys):
    status, said = kaji(capsys, "tape", write(tmp_path / "a.ipynb", "%kaji Go"))
    assert status == 1 and "holds no record" in said and len(list(tmp_path.iterdir())) == 1


def test_a_new_tape_gets_the_records_that_the_notebook_has(book, capsys, monkeypatch):
    book.add(f"{ALLOWED}\nOne", python("x = 1"), "1")
    book.add("%kaji Two", "2")
    book.cells[0].source += "\n%kaji_tape turns.jsonl"
    for _ in range(2):
        book.reopen()
        assert {cell.status for cell in book.run_all()} == {"ok"} and not book.model.requests
    assert prompts_on(tape := book.folder / "turns.jsonl") == ["One", "Two"]

    monkeypatch.setenv("KAJI_DATA_DIR", str(book.folder / "student"))
    assert kaji(capsys, "trust", tape) == (0, "")
    open_stripped(book, "student")
    assert {cell.status for cell in book.run_all()} == {"ok"} and book.kernel.value("x") == 1


def test_a_tape_that_is_only_read_keeps_a_students_turn_out(book):
    book.run(Page("%kaji_tape turns.jsonl"))
    asked = book.add("%kaji Why?", "The teacher's.")
    before = (book.folder / "turns.jsonl").read_bytes()
    book.cells[0].source += "\n%kaji_tape turns.jsonl --read-only"
    open_stripped(book, "student")
    assert "The teacher's." in book.run_all()[0].text
    asked = book.cells[-1]
    assert "Mine." in book.run(asked, "Mine.").text
    book.reopen("student")
    assert "Mine." in book.run_all()[0].text and (book.folder / "turns.jsonl").read_bytes() == before


def test_lessons_that_share_a_tape_use_their_own_records(book):
    def lesson(name, *answers):
        book.path = book.folder / f"{name}.ipynb"
        book.cells = [
            Page(f"{SETUP}\n%kaji_tape course.jsonl", "0"),
            Page("%kaji Summarise what we did.", "1"),
        ]
        book.reopen()
        book.run(book.cells[0])
        return book.run(book.cells[1], *answers).text

    assert "About cats." in lesson("cats", "About cats.")
    assert "About dogs." in lesson("dogs", "About dogs.")
    assert "About cats." in lesson("cats")
    (book.folder / "cats.ipynb").unlink()
    assert "recorded in cats.ipynb" in lesson("renamed") and not book.model.requests


@pytest.mark.slow
def test_recording_anew_replaces_only_this_notebooks_records(vendor, tmp_path, capsys):
    setup, tape = f"{SETUP}\n%kaji_tape course.jsonl", tmp_path / "course.jsonl"
    for name, prompts in (("cats", ["Same"]), ("dogs", ["Same", "Old"]), ("dogs", ["Same", "New"])):
        path = write(tmp_path / f"{name}.ipynb", setup, *(f"%kaji -m openai-chat:m {p}" for p in prompts))
        for _ in prompts:
            vendor.answer("So.")
        assert kaji(capsys, "run", path, "--replay", "off") == (0, "")
    assert prompts_on(tape) == ["Same", "Same", "New"]


@pytest.mark.slow
def test_papermill_asks_about_its_parameters(vendor, tmp_path, monkeypatch):
    for name, value in {"REPLAY": "off", "MODEL": "openai-chat:m", "ALLOW": "write"}.items():
        monkeypatch.setenv(f"KAJI_{name}", value)
    path = write(
        tmp_path / "a.ipynb", SETUP, "region = 'north'", "%kaji --into which Name `region`.", "print(which)"
    )
    notebook = read(path)
    notebook.cells[1].metadata.tags = ["parameters"]
    vendor.answer("South.")
    ran = papermill.execute_notebook(
        notebook, None, {"region": "south"}, kernel_name="python3", language="python", progress_bar=False
    )
    assert "south" in str(vendor.requests[0]) and ran.cells[-1].outputs[0].text == "South.\n"
