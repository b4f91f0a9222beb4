import re
from dataclasses import asdict
from pathlib import Path

import pytest

from kaji_nb import Limits

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["reference/runtime.md", "reference/events.md"])
def test_the_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {"__name__": "__main__"})


def test_the_limits_are_listed_with_their_defaults():
    listed = re.findall(
        r"^\| `(\w+)` \| ([\d,]+) \|", (DOCS / "reference/runtime.md").read_text("utf-8"), re.MULTILINE
    )
    assert {name: int(number.replace(",", "")) for name, number in listed} == asdict(Limits())
