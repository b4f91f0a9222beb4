"""The manual's examples: today's, and those of the first release, which must keep running."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/released/examples"


def page(name):
    """The text of a page, by its path below `docs/`."""
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(text, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def examples_of(*pages):
    return [example for name in pages for example in blocks(page(name))]


def released(name, language="python"):
    return blocks((RELEASED / f"{name}.txt").read_text(encoding="utf-8"), language)


def each_edition(name, *pages):
    """Gives a test `examples`: those of `pages`, and those of the released page `name` if they differ."""
    editions = {"today": examples_of(*pages)}
    if released(name) != editions["today"]:
        editions["released"] = released(name)
    return pytest.mark.parametrize("examples", editions.values(), ids=editions)


def run_in_notebook(book, examples, answers):
    """Runs each example as a cell, with scripted answers, and gives all that the cells show."""
    for answer in answers:
        book.model.answer(answer)
    book.kernel.run("%env KAJI_ALLOW=write")
    cells = [book.kernel.run(example) for example in examples]
    assert [cell.error for cell in cells] == [""] * len(examples)
    assert len(book.model.requests) == len(answers)
    return "".join(cell.text for cell in cells)


def calls_in_tests(*functions):
    """The strings that any test passes to these functions."""
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    calls = re.findall(rf"\b(?:{'|'.join(functions)})\(([^)]*)\)", source)
    return set(re.findall(r'"([^"]+)"', " ".join(calls)))
