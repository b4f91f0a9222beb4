"""In the ways that people really run cells, "Run All will differ" is said when it is true, and only then."""

import pytest

from tests.notebook.state.test_run_all import after_restart, turn
from tests.support.book import Page, python
from tests.support.vendor import Call


def said_next(book):
    return book.run(Page("pass")).text


def exported(book):
    book.run(Page("%kaji_save --force b.py"))
    return [line for line in (book.folder / "b.py").read_text().splitlines() if line.startswith("x")]


@pytest.mark.parametrize("source", ["%%kaji --allow write\nOpen `log`.", "%kaji --allow write Open a log."])
def test_a_prompt_that_names_what_its_turn_made_has_not_changed_it(book, source):
    page = book.add(source, python("import io\nlog = io.StringIO()"), "Done.")
    assert "Run All" not in book.run(page, python("other = 1"), "Done.").text
    assert book.kernel.value("'log' in dir()") is False


@pytest.mark.parametrize("use", ["log.write('notes')", "box.add('notes')"])
def test_undo_asks_about_what_it_cannot_see_into_if_a_cell_has_named_it(book, use):
    book.add("class Box:\n  def __init__(self): self._items = []\n  def add(self, x): self._items.append(x)")
    turn(book, "import io\nlog, box = io.StringIO(), Box()")
    book.add(use)
    book.add("%kaji_undo", typed="n")
    assert book.kernel.value("[name for name in ('log', 'box') if name in globals()]") == [use[:3]]


@pytest.mark.parametrize(
    "above", ["if 'a' not in globals(): a = [1]", "def f(a): a = 0", "%%time\na = [1]", "a = raw"]
)
def test_a_turn_is_applied_once_whatever_a_cell_above_does_with_its_name(book, above):
    book.add("a = raw = [1]")
    page, asked = book.add(above), turn(book, "a.append(2)")
    book.run(page)
    assert "Run All" not in book.run(asked).text
    assert book.kernel.value("a") == [1, 2]


def test_the_data_may_stand_above_the_cell_that_loads_the_extension(book):
    book.cells.insert(0, data := Page("import math\nprices = [1, 2]"))
    book.restart()
    book.run_all()
    page = turn(book, "prices.append(3)")
    data.source = data.source.replace("2", "5")
    book.run(data)
    assert "Run All" not in book.run(page).text
    assert not any("Run All" in cell.text for cell in book.run_all())
    assert book.kernel.value("prices") == [1, 5, 3]


def test_running_only_the_first_cell_again_is_no_run_all(book):
    book.add("x = []")
    first, second, third = (turn(book, f"x.append({n})") for n in (1, 2, 3))
    book.run(book.cells[0])
    book.delete(third)
    assert "Run All will differ: a turn changed `x`" in said_next(book)
    assert "could not be taken back" in book.run(first).text
    assert exported(book) == ["x.append(1)", "x.append(2)"]
    book.cells[2:] = [second, first]
    assert not any("Run All" in cell.text for cell in book.run_all())
    assert exported(book) == ["x.append(2)", "x.append(1)"]


@pytest.mark.parametrize("first", [0, 1])
def test_a_deleted_turn_leaves_nothing_once_the_data_is_made_anew(book, first):
    book.add("x = []")
    book.delete(turn(book, "x.append(1)"))
    assert not any("Run All" in book.run(page).text for page in book.cells[first:])


def test_the_page_tells_where_a_turn_was_inserted(book):
    turn(book, "x2 = 2")
    book.cells.insert(1, page := Page("%kaji --allow write Before."))
    book.kernel.answer_for_cells = lambda request: {
        "result": [{"id": each.id, "cell_type": "code", "source": each.source} for each in book.cells]
    }
    book.kernel.client.session.session += "-with-a-page"
    book.run(page, python("x1 = 1"), "Done.")
    assert exported(book) == ["x1 = 1", "x2 = 2"]


def test_a_reset_after_the_first_cell_ran_again_repeats(book):
    book.add("%kaji Forget this.", "Seen.")
    book.run(book.cells[0])
    book.add("%kaji_reset")
    book.reopen()
    assert "starts afresh" in book.run_all()[-1].text


@pytest.mark.parametrize("both", [True, False])
def test_an_undo_may_be_deleted_with_its_turn_but_not_alone(book, both):
    book.add("a = []")
    page, undo = turn(book, "a.append(1)"), book.add("%kaji_undo")
    book.add("print(a)")
    for each in [undo, page][: 1 + both]:
        book.delete(each)
    assert ("Run All" in said_next(book)) != both
    assert both or "Run All will" not in book.run(page).text


def test_an_undo_of_a_turn_that_is_not_recorded_does_not_promise_to_repeat(book):
    book.add("%%kaji\nGo.", python("made = 1"), python("more = 1"), clicks=["approve", "stop"])
    assert "that turn is not recorded" in book.add("%kaji_undo").text


@pytest.mark.parametrize("command", ["%kaji_history --code", "%kaji_keep"])
def test_a_turn_whose_code_was_copied_may_be_deleted(book, command):
    page = turn(book, "made = 1")
    book.add(command)
    book.delete(page)
    assert "Run All" not in said_next(book)


def test_keeping_an_undone_turn_is_refused(book):
    turn(book, "x = 1"), turn(book, "y = 1")
    book.add("%kaji_undo")
    assert "Turn 2 was undone" in book.run(Page("%kaji_keep 2")).error


def test_a_turn_that_is_commented_out_is_gone(book):
    page = book.add("%kaji --allow write Go.", python("made = 1"), "Done.")
    page.source = f"# {page.source}"
    assert "its cell is gone" in book.run(page).text


def test_asking_again_does_not_concern_a_turn_below_that_worked_on_something_else(book):
    page, _ = turn(book, "x = 1"), turn(book, "y = 1")
    page.source += " Again."
    assert "Run All" not in book.run(page, python("x = 2"), "Done.").text


def test_a_cell_with_a_turn_and_forks_runs_again(book):
    book.add("%kaji Hello.\n%kaji_fork one\n%kaji_fork 1 two", "Hi.")
    assert [cell.error for cell in book.run_all() if cell.status != "ok"] == []


def test_a_file_from_a_call_that_replays_skip_is_not_taken_back(book):
    book.add(
        "import kaji_nb, pathlib\nlog = []\n@kaji_nb.tool(risk='external_effect')\n"
        "def fetch(): log.append(pathlib.Path('paid.csv').write_text('1'))"
    )
    book.add("%kaji --allow fetch Fetch.", Call("fetch"), "Done.")
    assert "it skips the call that changed `log`" in book.last.text
    book.run_all()
    assert (book.folder / "paid.csv").read_text() == "1"
    assert book.kernel.value("log") == after_restart(book, "log") == []


def test_without_cell_ids_a_second_run_all_does_not_double_the_session(book):
    book.add("x = [1]"), turn(book, "x[0] *= 2"), turn(book, "x[0] *= 3")
    book.reopen()
    for _ in range(2):
        said = [book.kernel.run(page.source).text for page in book.cells]
    assert not any("Earlier turns" in text for text in said)
    assert exported(book) == ["x[0] *= 2", "x[0] *= 3"]
