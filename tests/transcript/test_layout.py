"""What a finished card shows, and what it folds away."""

import re

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from nbconvert.filters import markdown2html_mistune

from kaji_nb.events import extensions as ext
from kaji_nb.events import models, remote
from kaji_nb.transcript.export import export
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import card_html, cell_html
from kaji_nb.transcript.markdown import markdown_html
from kaji_nb.transcript.outputs import ERROR, bundle_html
from kaji_nb.transcript.text import card_text
from tests.transcript.kit import active_parts, call, named, session_of, turn


def folded(*events):
    return Transcript(session_of(turn("Go", *events)).events)


def said(text):
    return [models.ReasoningStarted(), models.MessageCompleted(content=text)]


def in_sight(*events):
    html = re.sub(r"(?s)<style>.*?</style>", "", card_html(folded(*events)))
    html = re.sub(r'(?s)(<details class="[^"]*"><summary>.*?</summary>).*?</details>', r"\1", html)
    return re.sub(r"<[^>]*>|&ensp;", "", html)


def shows(id, **data):
    return ext.OutputDisplayed(**named(id), data={name.replace("_", "/"): data[name] for name in data})


@pytest.mark.parametrize(
    ("name", "arguments", "line"),
    [
        ("run_python", {"code": "1", "title": "Load the sales"}, "✓ Load the sales 1.0 s"),
        ("run_python", {"code": "import os\n# Count them\nlen(rows)"}, "✓ Count them 1.0 s"),
        ("run_python", {"code": "import numpy as np\nn = 1\nnp.mean(rows)\nn"}, "✓ np.mean(rows) 1.0 s"),
        ("run_python", {"code": ""}, "✓ run_python 1.0 s"),
        ("shell", {"command": "ls -l\nsomething longer"}, "✓ shell ls -l 1.0 s"),
        ("search", {"limit": 3, "query": "penguins"}, "✓ search penguins 1.0 s"),
    ],
)
def test_a_step_is_one_line_that_says_what_it_did(name, arguments, line):
    assert in_sight(*said("I will look."), *call(arguments, name=name), *said("Done.")).startswith(
        f"{line}Done."
    )


def test_a_long_remark_before_a_call_and_a_last_step_with_no_answer_stay_in_sight():
    text = in_sight(*said("Long. " * 60), *call({"code": "1"}, "the result"))
    assert "Long." in text and "the result" in text


def test_plots_and_the_final_table_are_in_sight_once_and_an_early_table_is_not():
    early = call({}, "", shows("c0", text_html="<p>early</p>"), id="c0")
    others = [event for n in range(1, 5) for event in call({}, id=f"c{n}")]
    final = call({}, "", shows("c5", text_html="<p>final</p>"), shows("c5", image_png="aGk="), id="c5")

    assert "early" not in in_sight(*early, *others, *said("Done."))
    assert "final" in in_sight(*early, *final, *said("Done."))
    html = card_html(folded(*early, *final, *said("Done.")))
    assert html.count("final") == html.count("aGk=") == 1 and html.index("aGk=") > html.rindex("</details>")


def test_a_failure_is_named_and_recedes_once_a_later_step_works():
    error = ext.OutputDisplayed(**named(), data={ERROR: "Traceback:\n  x\npandas.errors.MergeError: no"})
    failed = call({"code": "x"}, "", error, is_error=True)

    assert "failed: MergeError" in in_sight(*failed)
    assert "k-repaired" not in card_html(folded(*failed))
    assert "k-repaired" in card_html(folded(*failed, *call({}, id="c2")))


def test_it_says_that_nothing_was_changed_only_where_that_is_so():
    changed = ext.EffectsObserved(**named(), changes=("new `x`",))
    failed, worked = call({}, id="c2", is_error=True), call({}, "ok", changed)
    asked = models.CallRequested(**named(), tool_args={})
    rejected = [asked, models.CallFailed(**named(), error="No", error_code="APPROVAL_REJECTED")]

    assert "was not run, so nothing was changed." in in_sight(*rejected, *said("I dropped the rows."))
    assert "failed, so nothing was changed." in card_text(folded(*failed, *said("Done.")))
    assert "Changed: new xThe last step failed: nothing was changed by it" in in_sight(*worked, *failed)
    assert "failed midway" in in_sight(*call({}, "", changed, is_error=True))
    assert "nothing was changed" not in in_sight(*failed, *worked, *said("Done."))


def test_unchecked_numbers_are_marked_in_the_answers_text_only():
    events = turn("Go", *said("42 of 420, [42](https://example.org/42)\n\n```\n42\n```"))
    events[-1] = ext.TurnEnded(status="completed", metadata={"unchecked": ["42"]})
    transcript = Transcript(session_of(events).events)

    assert re.findall(r"<abbr[^>]*>(.*?)</abbr>", card_html(transcript)) == ["42", "42"]
    assert "result, prompt or context: 42" in card_text(transcript)


def test_a_markdown_export_of_the_notebook_keeps_the_card_in_one_piece():
    html = cell_html(folded(*call({"code": "a\n\n \n[b](javascript:c)"}), *said("One.\n\nTwo.")))
    assert MarkdownIt("commonmark").render(html).strip() == html


def test_a_styler_keeps_its_colours_and_nothing_else():
    hostile = (
        "background: url(https://example.org/a); position: fixed; color: red; background-color: u\\72l(b)"
    )
    styler = pd.DataFrame({"a": [1, 2], "b": [4, 3]}).style.highlight_max("a", color="yellow")
    styler = styler.map(lambda _: hostile, subset=(0, "b")).bar(subset=(1, "b"))
    html = bundle_html({"text/html": styler.to_html() + "<td style=\"background:image-set('a' 1x)\">"})

    styles = re.findall(r'<td style="([^"]*)">(\d)', html)
    assert styles[0] == ("color:red;", "4")
    assert styles[1][0].startswith("background-color:yellow;") and "linear-gradient" in styles[2][0]
    assert len(styles) == 3 and active_parts(html) == []


@pytest.mark.parametrize("cell", ["$P(A|B)$", "`a|b`", r"\(|x|\)", r"$P(A\|B)$"])
def test_a_bar_in_a_cells_maths_or_code_does_not_end_the_cell(cell):
    html = markdown_html(f"| a | b |\n|---|---|\n| {cell} | posterior |\n|Cost ($)|Price ($)|")
    assert html.count("<td>") == 4 and "<td>posterior</td>" in html and "<td>Cost ($)</td>" in html


def test_a_table_in_code_is_left_as_it_is():
    assert "\\" not in markdown_html("```\n| a |\n|---|\n| $a|b$ |\n```")


@pytest.mark.parametrize(
    "text", ["平均は**「42」**です。", "**结论：**销量上升。", "**평균(42)**입니다", "是**12%**的"]
)
def test_bold_beside_cjk_punctuation(text):
    assert "<strong>" in (html := markdown_html(text)) and "*" not in html


IMG = "<img src=x onerror=alert(1)>"


@pytest.mark.parametrize(
    "answer",
    [
        f"$a`$ {IMG} $`b$",
        f"$$a`$$ {IMG} `",
        f"\\\\(a`\\\\) {IMG} `",
        f"$$\n```\n$$\n{IMG}\n```",
        "$$\nopen",
        "\\begin{a}",
    ],
)
def test_a_markdown_export_is_inert_with_and_without_maths(answer):
    code = f"$$\n\\end{{a}}\n\n{IMG}"
    text = export(session_of(turn("Go", *said(answer), *call({"code": code}))), "markdown")
    viewers = MarkdownIt().render, MarkdownIt().use(dollarmath_plugin).render, markdown2html_mistune

    assert [active_parts(render(text)) for render in viewers] == [[], [], []]


def test_honest_maths_is_exported_as_it_is():
    answer = "With `x < 1`, $a^2$ costs $5.\n\n$$\n\\begin{aligned}a\\end{aligned}\n$$"
    assert answer in export(session_of(turn("Go", *said(answer))), "markdown")


def test_a_huge_artifact_is_cut():
    artifact = remote.ArtifactUpdated(artifact_id="a", parts=(remote.Part(text="word word\n" * 20_000),))
    assert len(html := card_html(folded(artifact))) < 25_000 and "… cut …" in html
