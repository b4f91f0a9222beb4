"""The examples of the first release's manual run unchanged.

Those that need a server or a cluster run beside today's, in the tests marked `each_edition`.
"""

import json
import shlex
import subprocess
import sys
from argparse import ArgumentParser
from importlib.metadata import entry_points
from operator import attrgetter

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import kaji_nb
from kaji_nb.cli import main
from kaji_nb.testing import ScriptedProvider, call
from tests.support.book import python
from tests.support.manual import RELEASED, blocks, calls_in_tests, page, released, run_in_notebook

INVOICES = '[{"customer": "Acme", "total": 120.5}, {"customer": "Globex", "total": 80}]'
IN_A_NOTEBOOK = [
    (
        released("README"),
        "../README.md",
        [python("penguins = penguins.dropna()"), "Gentoo.", '["Dream"]'],
        "344 → 333 rows",
    ),
    (
        released("notebook"),
        "reference/notebook.md",
        [python("sum(prices) / 3"), "4.92", "Yes."],
        "completed Yes.",
    ),
    (released("data"), "how-to/data.md", [python("sales = sales.dropna()"), "Dropped.", INVOICES], "200.5"),
    (released("safety"), "how-to/privacy.md", [], "ward"),
    (released("replay"), "how-to/sessions.md", [python("sum(prices)"), "14.75"], "Loaded 1 turn"),
]
NAMES = """
ask session map load summarizer tool Tool ToolContext ToolError Integration remote_agent Agent Policy Limits
Decision Cancellation execute execute_async Execution SQLiteLedger KajiError __version__
testing.ScriptedProvider testing.RecordingApprover testing.call
"""
TRAITS = """
model session allow integrations system max_steps share replay replay_cache undo_memory limits effort
max_tokens temperature headers extra_body stream retries read_timeout price budget session_budget client
"""
MAGICS = "status history tools reset fix undo replay fork save load tape mcp"
COMMANDS = """\
init
doctor -m local
trust analysis.ipynb
run analysis.ipynb --trust
run analysis.ipynb -o analysis.ipynb --replay auto
replay FILE --format html --session NAME
integrations --json
connect gmail --no-browser --port 8080 --principal ID
disconnect gmail --force-local --principal ID"""


@pytest.mark.parametrize(
    ("examples", "answers", "shown"),
    [
        pytest.param(examples, answers, shown, id=successor)
        for examples, successor, answers, shown in IN_A_NOTEBOOK
        if examples != blocks(page(successor))  # Else the test of that page runs them.
    ],
)
def test_the_examples_of_a_notebook_run(book, examples, answers, shown):
    assert shown in run_in_notebook(book, examples, answers)


def test_no_page_is_left_out():
    pages = {path.stem for path in RELEASED.iterdir() if released(path.stem)}
    assert len(pages) == 15
    assert pages - calls_in_tests("released", "each_edition") == set()


def test_the_record_loads(tmp_path):
    [record] = released("formats", "json")
    (tmp_path / "tape.jsonl").write_text(record.replace("\n", ""), encoding="utf-8")
    assert [turn.text for turn in kaji_nb.load(tmp_path / "tape.jsonl").turns] == ["Hello."]


@pytest.mark.parametrize("line", COMMANDS.splitlines())
def test_the_command_line_is_still_understood(line, monkeypatch):
    """What each command does is tested with that command."""
    parse = ArgumentParser.parse_args

    def stop_once_parsed(*given):
        parse(*given)
        sys.exit("understood")

    monkeypatch.setattr(ArgumentParser, "parse_args", stop_once_parsed)
    with pytest.raises(SystemExit, match="understood"):
        main(shlex.split(line))


def test_the_schema_is_printed():
    printed = subprocess.check_output([sys.executable, "-m", "kaji_nb.events.schema"], encoding="utf-8")
    assert "user.message" in json.dumps(json.loads(printed))


def test_the_public_names_and_their_attributes_exist():
    attrgetter(*NAMES.split())(kaji_nb)
    agent = kaji_nb.Agent(ScriptedProvider("Hello."))
    turn = agent.run("Hi")
    attrgetter("prompt", "text", "value", "status", "events", "usage", "cost", "artifacts")(turn)
    attrgetter("id", "turns", "events", "usage", "cost", "subscribe", "to_frame")(agent.session())
    assert (turn.prompt, turn.text) == ("Hi", "Hello.")


def test_the_settings_and_magics_exist(kernel):
    settings = kernel.run("%config Kaji").text
    assert [name for name in TRAITS.split() if f"Kaji.{name}=" not in settings] == []
    magics = kernel.value("list(get_ipython().magics_manager.magics['line'])")
    assert {"kaji", *(f"kaji_{name}" for name in MAGICS.split())} <= set(magics)
    assert kernel.run(released("tool-packs", "text")[0]).status == "ok"


def test_the_packs_are_entry_points():
    assert {"echo", "github", "gmail"} <= entry_points(group="kaji_nb.integrations").names
    model = ScriptedProvider(call("echo_say", message="hi"), "Done.")
    kaji_nb.Agent(model, tools=["echo"]).run("Say hi.")
    assert "hi" in model.requests[-1].messages[-1].content


def test_an_error_holds_its_turn():
    with pytest.raises(kaji_nb.KajiError) as caught:
        kaji_nb.Agent(ScriptedProvider("a", "b", "c")).run("Count.", type=int)
    assert (caught.value.code, caught.value.turn.status) == ("INVALID_ANSWER", "failed")


def test_the_spans_keep_their_names(monkeypatch):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    kaji_nb.Agent(ScriptedProvider(call("echo_say", message="hi"), "Done."), tools=["echo"]).run("Go.")
    assert {span.name for span in exporter.get_finished_spans()} >= {
        "kaji.turn",
        "kaji.provider",
        "kaji.tool",
    }
