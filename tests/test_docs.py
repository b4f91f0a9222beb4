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

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
INVOICES = '[{"customer": "Acme", "total": 120.5}, {"customer": "Globex", "total": 80}]'


@pytest.mark.parametrize(
    ("page", "answers", "shown"),
    [
        ("README.md", [python("penguins = penguins.dropna()"), "Gentoo.", '["Dream"]'], "344 → 333 rows"),
        ("docs/reference/notebook.md", [python("sum(prices) / 3"), "4.92", "Yes."], "completed Yes."),
        ("docs/how-to/data.md", [python("sales = sales.dropna()"), "Dropped.", INVOICES], "200.5"),
        ("docs/explanation/safety.md", [], "ward"),
        ("docs/explanation/replay.md", [python("sum(prices)"), "14.75"], "Loaded 1 turn"),
    ],
)
def test_the_examples_run(book, page, answers, shown):
    for answer in answers:
        book.model.answer(answer)
    book.kernel.run("%env KAJI_ALLOW=write")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    cells = [book.kernel.run(example) for example in examples]
    assert [cell.error for cell in cells] == [""] * len(examples)
    assert shown in "".join(cell.text for cell in cells)
    assert len(book.model.requests) == len(answers)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
    page = (ROOT / "docs/reference/formats.md").read_text(encoding="utf-8")
    [record] = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
    (tmp_path / "tape.jsonl").write_text(record.replace("\n", ""), encoding="utf-8")
    [turn] = kaji_nb.load(tmp_path / "tape.jsonl").turns
    assert (turn.prompt, turn.text, turn.status) == ("Say hello.", "Hello.", "completed")
