import re
from ast import literal_eval
from dataclasses import asdict

from kaji_nb import Limits
from tests.support.manual import each_edition, examples_of, page
from tests.support.vendor import Call


@each_edition("events", "reference/events.md")
def test_the_examples_of_events_run(examples):
    exec("\n".join(examples), {"__name__": "__main__"})


@each_edition("runtime", "reference/runtime.md")
def test_the_examples_run_in_order(examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert examples
    exec("\n".join(examples), {"__name__": "__main__"})


def test_the_agent_is_served(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples_of("how-to/serve-an-agent.md")), {"__name__": "__main__"})


def test_the_tests_of_an_agent_pass_and_then_need_no_model(tmp_path, monkeypatch, vendor):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples_of("how-to/test-an-agent.md")), tests := {"__name__": "__main__"})
    vendor.answer(Call("stock", {"sku": "tea"}))
    vendor.answer("12")
    for mode in ("auto", "only"):
        monkeypatch.setenv("KAJI_REPLAY", mode)
        tests["test_it_looks_up_the_stock"]()
        tests["test_a_bad_argument_never_reaches_the_tool"]()


def test_the_limits_are_listed_with_their_defaults():
    listed = re.findall(r"^\| `(\w+)` \| ([\d,]+|None) \|", page("reference/runtime.md"), re.MULTILINE)
    assert {name: literal_eval(number.replace(",", "")) for name, number in listed} == asdict(Limits())
