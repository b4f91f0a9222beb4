"""Text from a model, a tool or a file stays text, wherever it stands and however it is shown."""

import re

import pytest
from markdown_it import MarkdownIt

from kaji_nb.events import extensions as ext
from kaji_nb.events import models, remote
from kaji_nb.transcript.export import export
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import arguments_html, card_html
from kaji_nb.transcript.markdown import markdown_html
from kaji_nb.transcript.outputs import bundle_html, printed
from kaji_nb.transcript.text import call_text
from tests.transcript.kit import active_parts, call, named, session_of, turn

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</summary></pre></title></style><iframe src=//example.invalid>",
    "[click](javascript:alert(1)) <javascript:alert(1)> [x](JaVa&#83;cript:alert(1))",
    "![leak](https://example.invalid/?q=secret)",
    "![leak][r]\n\n[r]: https://example.invalid/a.png",
    "```\n<script>alert(1)</script>",
    "```\n\n<script>alert(1)</script>\n\n````\n<script>",
    "\\<script>` <script>`` <script> `",
    "$\\text{<img src=x onerror=alert(1)>}$ $\\href{javascript:alert(1)}{x}$",
    "\x1b[2J\x1b]0;title\x07\x9b31m\u202eevil\x00",
]


def everywhere(text):
    rich = [{kind: text} for kind in ("text/html", "text/markdown", "text/plain", "text/x-diff")]
    return session_of(
        turn(
            text,
            ext.SessionTitled(title=text),
            ext.ContextAttached(text=text, summary=text),
            ext.Annotated(label=text, detail=text, text=text),
            ext.Compacted(summary=text),
            models.UserMessage(content=text),
            models.MessageCompleted(content=text),
            ext.ResponseEnded(stop_reason="stop", thinking=text),
            *call({"code": text, text: text}, text, name=text, verdict=text),
            models.CallRequested(
                **named("c2"), tool_args={"a": text}, metadata={"title": "a", "language": text}
            ),
            *(ext.OutputDisplayed(**named("c2"), data=data) for data in rich),
            ext.EffectsObserved(**named("c2"), changes=(text,)),
            *call({"code": text}, id="c3"),
            *call({}, text, id="c4", parent=text),
            remote.TaskUpdated(state="working", task_id=text, parts=(remote.Part(text=text),)),
            remote.ArtifactUpdated(artifact_id=text, parts=(remote.Part(text=text),)),
            ext.Notice(text=text),
            ext.UnknownEvent(type=text, data=text),
            models.TurnFailed(error=text),
            model=text,
        )
    )


@pytest.mark.parametrize("text", HOSTILE)
def test_no_page_runs_or_loads_anything(text):
    session, careless = everywhere(text), MarkdownIt("commonmark")
    careless.validateLink = lambda url: True

    assert active_parts(card_html(Transcript(session.events), prompt=True)) == []
    assert active_parts(export(session, "html")) == []
    assert active_parts(careless.render(export(session, "markdown"))) == []


def test_the_finder_of_active_parts_finds_them():
    assert len(active_parts('<script></script><img src="//a" onerror="b"><a href="javascript:c">')) == 4


@pytest.mark.parametrize("format", ["text", "json", "markdown", "html", "python"])
def test_no_terminal_code_gets_out(format):
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", export(everywhere(HOSTILE[-1]), format))


def test_links_and_tables_survive():
    assert 'href="https://example.org"' in markdown_html("[a](https://example.org)")
    assert "<td>1</td>" in bundle_html(
        {"text/html": "<style>*{}</style><table><tr><td onclick=x>1</td></table>"}
    )


@pytest.mark.parametrize("character", "\u200b\u202e\u00a0\u3164\r\x1b\U000e0041")
def test_invisible_characters_in_what_will_run_are_spelled_out(character):
    for arguments in (
        {"code": f"a{character}b"},
        {"command": f"a{character}b"},
        {"text": f"a{character}\nb"},
    ):
        assert f"⟨U+{ord(character):04X}⟩" in arguments_html(arguments)
        assert character not in arguments_html(arguments) + call_text("tool", arguments)


def test_output_is_shown_as_a_terminal_would_leave_it_and_cut_in_the_middle():
    assert printed("10%\r100%\r\n\x1b[32mdone\x1b[0m\n") == "100%\ndone"
    assert re.fullmatch(r"a{10000}\n\[… cut …\]\nb{10000}", printed("a" * 10**5 + "b" * 10**5))
