import json
import subprocess
import sys

import pytest

from kaji_nb import KajiError
from kaji_nb.events import extensions as ext
from kaji_nb.events import models, remote
from kaji_nb.transcript.document import harmless
from kaji_nb.transcript.export import export
from tests.transcript.kit import call, named, session_of, turn


def coding(*codes):
    return turn(
        "Do it\nimport sys; sys.exit(3)",
        *(e for n, c in enumerate(codes) for e in call({"code": c}, id=str(n))),
    )


def output_of(session, folder):
    (script := folder / "session.py").write_text(export(session, "python"), "utf-8")
    return subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout


def test_json_has_the_promised_shape():
    made = remote.ArtifactUpdated(
        artifact_id="a", name="n", parts=(remote.Part(text="t"), remote.Part(data=[1]))
    )
    messages = [models.MessageCompleted(content=text) for text in ("First", "Last")]

    [found] = json.loads(export(session_of(turn("Go", *call({"x": 1}, {"y": 2}), *messages, made)), "json"))[
        "turns"
    ]

    assert (found["prompt"], found["status"], found["text"]) == ("Go", "completed", "Last")
    assert found["artifacts"] == [{"id": "a", "name": "n", "text": "t", "data": [1]}]
    [one] = found["tool_calls"]
    assert (one["name"], one["arguments"], one["status"], one["result"]) == (
        "run_python",
        {"x": 1},
        "completed",
        {"y": 2},
    )


def test_withdrawn_turns_are_marked_and_undone_code_is_left_out():
    session = session_of(coding("undone = 1"), coding("rerun = 1"), coding("kept = 1"))
    session.append(ext.TurnsWithdrawn(turn_ids=("t1",), reason="undo"))
    session.append(ext.TurnsWithdrawn(turn_ids=("t1", "t2"), reason="rerun"))

    for format in ("text", "markdown", "html"):
        text = export(session, format)
        assert "Turn 1 (withdrawn: undone)" in text and "Turn 2 (withdrawn: its cell" in text
        assert "Turn 3 (" not in text
    assert [turn["withdrawn"] for turn in json.loads(export(session, "json"))["turns"]] == [
        "undo",
        "rerun",
        None,
    ]
    script = export(session, "python")
    assert "undone = 1" not in script and "Turn 2" not in script and "kept = 1" in script


def test_the_script_has_what_worked_as_the_user_edited_it(tmp_path):
    edit = models.ApprovalApproved(**named("b"), metadata={"arguments": {"code": "x = 21"}})
    session = session_of(
        turn(
            "Go",
            *call({"code": "1 / 0"}, id="a", is_error=True),
            *call({"code": "x = 0"}, "ok", edit, id="b"),
        ),
        coding("%matplotlib inline\nprint(x * 2)"),
    )

    assert output_of(session, tmp_path) == "42\n" and "IPython" not in export(session, "python")


def test_what_only_ipython_understands_runs_in_plain_python(tmp_path):
    session = session_of(
        coding(
            "x = 1",
            "words = !echo hello\nx += 1",
            'import asyncio\nawait asyncio.sleep(0)\ny = """\\\\\n"""',
            "from __future__ import annotations\nx += 1",
            "display(x)\nprint(words[0], len(y))",
        )
    )

    assert output_of(session, tmp_path) == "3\nhello 2\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("If a < b, see [it](https://example.org) or `<b>`.", None),
        ("```html\n<b>x</b>\n```", None),
        ("Use <b> or `<b>`.", "Use \\<b> or `<b>`."),
        ("```python\nx = 1", "```python\nx = 1\n```"),
    ],
)
def test_markdown_is_changed_only_where_it_must_be(text, expected):
    assert harmless(text) == (expected or text)


def test_pictures_are_in_the_page_and_the_document():
    shown = ext.OutputDisplayed(**named(), data={"image/png": "aGk=\n", "text/plain": "<Figure>"})
    session = session_of(turn("Plot", *call({}, "ok", shown)))

    assert all("data:image/png;base64,aGk=" in export(session, format) for format in ("html", "markdown"))


@pytest.mark.parametrize(
    ("format", "sign"),
    {
        "text": "no turns",
        "json": '"turns": []',
        "markdown": "0 turns",
        "html": "0 turns",
        "python": "# No",
    }.items(),
)
def test_an_empty_session(format, sign):
    assert sign in export(session_of(), format)


def test_an_unknown_format():
    with pytest.raises(KajiError, match=r"no format 'pdf'\. Use text, json"):
        export(session_of(), "pdf")


def test_markdown_has_a_typed_answer_as_the_card_shows_it():
    asked = models.UserMessage(content="Primes?", metadata={"type": "list[int]"})
    session = session_of([asked, models.MessageCompleted(content='{"value": [2, 3]}')])
    assert "```json\n[2, 3]\n```" in export(session, "markdown")
