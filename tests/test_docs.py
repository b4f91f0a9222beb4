"""The examples of the notebook's pages run, and every link between pages leads somewhere."""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import kaji_nb
from kaji_nb.notebook.config.options import COMMANDS, TURN
from kaji_nb.notebook.config.settings import Settings
from tests.support.book import python
from tests.support.manual import blocks, calls_in_tests, examples_of, page, run_in_notebook
from tests.support.page import insert
from tests.support.vendor import Call

ROOT = Path(__file__).parent.parent
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]
INVOICES = '[{"customer": "Acme", "total": 120.5}, {"customer": "Globex", "total": 80}]'
DROPPED = [python("sales = sales.dropna()"), "Dropped."]
BY_REGION = "SELECT region, sum(revenue) AS revenue FROM orders GROUP BY region ORDER BY region"
TOTALS = {"connection": "shop", "query": BY_REGION, "into": "totals"}
SUMMED = [python("sum(prices)"), "14.75"]


@pytest.mark.parametrize(
    ("examples", "answers", "shown"),
    [
        (
            examples_of("../README.md"),
            [python("penguins = penguins.dropna()"), "Gentoo.", '["Dream"]'],
            "344 → 333 rows",
        ),
        (examples_of("reference/notebook.md"), [python("sum(prices) / 3"), "4.92", "Yes."], "completed Yes."),
        (examples_of("how-to/data.md", "how-to/typed-answers.md"), [*DROPPED, INVOICES], "200.5"),
        (examples_of("how-to/cells.md"), ["Nothing is broken.", insert("sales"), "Added."], "Added."),
        (examples_of("how-to/undo.md"), DROPPED, "3 rows again"),
        (examples_of("how-to/databases.md"), [Call("run_sql", TOTALS), "Done."], "125.0 in the best region"),
        (examples_of("how-to/privacy.md"), [], "ward"),
        (examples_of("how-to/run-again.md"), SUMMED, "14.75"),
        (examples_of("how-to/sessions.md"), SUMMED, "Loaded 1 turn"),
    ],
)
def test_the_examples_run(book, examples, answers, shown):
    assert shown in run_in_notebook(book, examples, answers)


def test_some_test_runs_the_examples_of_each_page():
    """A test gets them from `examples_of` or `each_edition`. Contributors' pages have tests of their own."""
    pages = {
        path.relative_to(ROOT / "docs").as_posix() for path in MANUAL if path.parent.name != "contributing"
    }
    with_examples = {name for name in pages if blocks(page(name))}
    assert with_examples - calls_in_tests("examples_of", "each_edition") == set()


def test_the_index_has_every_page():
    index = page("README.md")
    names = [path.relative_to(ROOT / "docs").as_posix() for path in MANUAL]
    assert [name for name in names if f"]({name})" not in index] == ["README.md"]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_option_command_and_setting_is_documented():
    text = "".join(
        (ROOT / "docs/reference" / name).read_text(encoding="utf-8") for name in ("notebook.md", "models.md")
    )
    names = [*(option.flags[0] for option in TURN), *(f"%{name}" for name in COMMANDS)]
    assert [name for name in [*names, *Settings.class_own_traits()] if f"`{name}" not in text] == []


def test_the_public_names_are_those_that_the_manual_lists():
    table = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8").split("\n\n")[2]
    listed = re.findall(r"`(\w+)`", "".join(row.split("|")[1] for row in table.splitlines()[1:]))
    assert sorted(listed) == dir(kaji_nb)
    assert all(getattr(kaji_nb, name) for name in listed)
    code = "import kaji_nb; print(kaji_nb.__version__, kaji_nb.testing.call.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{version('kaji-nb')} call\n"


def test_the_record_in_the_manual_loads(tmp_path):
    [record] = [text for text in blocks(page("reference/formats.md"), "json") if "kaji-nb/turn" in text]
    (tmp_path / "tape.jsonl").write_text(record.replace("\n", ""), encoding="utf-8")
    [turn] = kaji_nb.load(tmp_path / "tape.jsonl").turns
    assert (turn.prompt, turn.text, turn.status) == ("Say hello.", "Hello.", "completed")
