"""A turn as plain cells, from its events alone."""

import dataclasses
import json
import traceback

import nbformat
import pytest

from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.formats.records import Record
from kaji_nb.notebook.document.kept_cells import kept_cells
from kaji_nb.transcript.kept_code import STOPPED_AT, kept_code
from kaji_nb.transcript.outputs import ERROR
from tests.transcript.kit import call, named, session_of, turn


def turn_of(*events, answer="Done.", **about):
    return session_of(turn("Go on", *events, models.MessageCompleted(content=answer), **about)).turns[0]


def shown(data, **options):
    return ext.OutputDisplayed(**named(), data=data, **options)


def failed(code, has_column):
    """A call that really failed, and the variables that it left."""
    left = {}
    try:
        exec(compile(code, "<run_python 1a>", "exec"), left)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        bundle = {ERROR: "".join(traceback.format_list(frames)) + repr(error)}
    if has_column and frames:
        bundle[STOPPED_AT] = [frames[0].lineno, frames[0].colno]
    return call({"code": code}, bundle[ERROR], shown(bundle), is_error=True), left


def data_of(namespace):
    return {name: value for name, value in namespace.items() if name[0] != "_" and not callable(value)}


@pytest.mark.parametrize("has_column", [True, False])
@pytest.mark.parametrize(
    "code",
    [
        "rate = 0.2; 1 / 0",
        "é = 'ü'; b = 2; é.nope; c = 3",
        "a = 1  # One.\n\nb = [\n    a,\n    1 / 0,\n]\nc = 3",
        "xs = []\nfor n in (2, 1, 0):\n    text = '''a\n b'''\n    xs.append(4 / n)\nafter = 1",
        "xs = []\ndef add():\n    xs.append(1)\n    raise ValueError\nadd()\nafter = 1",
        "a = 1\n@nope\ndef f(): pass",
        "it = iter([1, 2])\nnext(it)\nnope\n",
        "a = 1\nb = (",
        "a = 1\nreturn",
    ],
)
def test_of_a_failed_call_what_ran_is_kept(code, has_column):
    events, left = failed(code, has_column)
    kept = kept_code(turn_of(*events))
    exec("\n".join(each.code for each in kept), again := {})
    for namespace in (left, again):
        namespace.update(it=list(namespace.get("it", ())))
    assert data_of(again) == data_of(left) and not any(each.warning for each in kept)


@pytest.mark.parametrize(
    ("code", "line", "kept"),
    [
        ("\n%time a = 1\nfiles = !ls\nnope\nb = 2", 3, "%time a = 1\nfiles = !ls"),
        ("  a = 1\n  a\n  nope", 3, "a = 1\na;"),
    ],
)
def test_lines_are_counted_as_ipython_counts_them(code, line, kept):
    error = shown({ERROR: f'  File "<run_python 1a>", line {line}, in <module>\nNameError'})
    assert [each.code for each in kept_code(turn_of(*call({"code": code}, "", error, is_error=True)))] == [
        kept
    ]


def test_what_cannot_be_kept_is_warned_of():
    approved = models.ApprovalApproved(**named("b", "shell"))
    refused = [
        models.CallRequested(**named("c"), tool_args={"code": "refused = 1"}),
        models.CallFailed(**named("c"), error="No", error_code="APPROVAL_REJECTED", outcome="not_started"),
    ]
    kept = kept_cells(
        turn_of(
            *call({"path": "a.txt"}, id="a", name="read_file"),
            *call({"command": "ls\nimport os\u2028evil()"}, "ok", approved, id="b", name="shell"),
            *refused,
            *call({"code": "exit()"}, "", shown({ERROR: "SystemExit"}), is_error=True),
            *call({"code": "key = '[redacted]'"}, id="d"),
        )
    )
    _, comment, masked, _ = (cell["source"] for cell in kept.cells)
    assert all(line.startswith("# ") for line in comment.splitlines()) and "ls" in comment
    assert masked == "key = '[redacted]'"
    for word, warning in zip(["shell", "unknown point", "masked"], kept.warnings, strict=True):
        assert word in warning


def test_outputs_stand_in_their_order_and_a_record_gives_the_same():
    table = {"text/html": "<table></table>", "text/plain": "   a\n0  1"}
    plot = {"image/png": "aGk=", "text/plain": "<Figure>"}
    chart = {"output_type": "display_data", "data": {"text/html": "<script></script>"}, "metadata": {}}
    result = "before\n<Figure>\n[The user sees an interactive output, and you cannot.]\nbetween\n   a\n0  1"
    live = turn_of(
        *call({"code": "print(1)\ndf"}, result, shown(plot), shown(table)),
        *call({"code": "x = 1"}, "(no output)", id="b"),
        *call({"code": "x + 1"}, "2", id="c"),
        answer="It is <b>2</b>.",
    )
    kept = kept_cells(live, beside=[chart])
    quote, first, silent, value, answer = kept.cells
    said = [output.get("text") or output["data"] for output in first["outputs"]]
    assert said == ["before\n", plot, chart["data"], "between\n", table]
    assert silent["outputs"] == [] and value["outputs"][0]["data"] == {"text/plain": "2"}
    assert (quote["source"], answer["source"]) == ("> Go on", "It is \\<b>2\\</b>.")
    assert kept_cells(Record.of(live).turn, beside=[chart]) == kept
    nbformat.validate({"cells": kept.cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})


@dataclasses.dataclass
class Invoice:
    total: float


@pytest.mark.parametrize(
    ("kind", "answer", "value"),
    [
        ("", "It's\n'three'", "It's\n'three'"),
        ("float", '{"value": 3}', 3.0),
        ("dict[int, tuple[str, bool]] | None", '{"value": {"1": ["a", true]}}', {1: ("a", True)}),
        ("Literal['spam', 'ham']", "Spam.", "spam"),
        ("Optional[list[Invoice]]", json.dumps({"value": [{"total": 2}]}), [Invoice(2.0)]),
        ("Invoice", '```json\n{"total": 2}\n```', Invoice(2.0)),
    ],
)
def test_into_becomes_an_assignment(kind, answer, value):
    [code] = [c for c in kept_cells(turn_of(answer=answer, type=kind), "x").cells if "outputs" in c]
    exec(code["source"], namespace := {"Invoice": Invoice})
    assert repr(namespace["x"]) == repr(value)
    assert ("import" in code["source"]) == ("Invoice" in kind)


def test_a_masked_answer_is_warned_of():
    [warning] = kept_cells(turn_of(answer="[redacted]"), "x").warnings
    assert "masked" in warning


def test_the_type_in_a_record_is_not_run(tmp_path):
    kept_cells(turn_of(answer="1", type=f"open({str(tmp_path / 'ran')!r}, 'w') and int"), "x")
    assert not (tmp_path / "ran").exists()


def test_a_turn_that_wrote_cells_keeps_none_of_its_scratch_code():
    written = turn_of(*call({"code": "scratch = 1"}), attachments=[models.WRITES_CELLS])
    assert [cell["source"] for cell in kept_cells(written).cells] == ["> Go on", "Done."]
