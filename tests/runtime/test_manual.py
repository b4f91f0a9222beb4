import re
from dataclasses import asdict

from kaji_nb import Limits
from tests.support.manual import each_edition, page


@each_edition("events", "reference/events.md")
def test_the_examples_of_events_run(examples):
    exec("\n".join(examples), {"__name__": "__main__"})


@each_edition("runtime", "reference/runtime.md")
def test_the_examples_run_in_order(examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert examples
    exec("\n".join(examples), {"__name__": "__main__"})


def test_the_limits_are_listed_with_their_defaults():
    listed = re.findall(r"^\| `(\w+)` \| ([\d,]+) \|", page("reference/runtime.md"), re.MULTILINE)
    assert {name: int(number.replace(",", "")) for name, number in listed} == asdict(Limits())
