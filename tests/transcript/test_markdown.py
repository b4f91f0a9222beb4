import random
import re
from html import unescape

import pytest

from kaji_nb.transcript import code, markdown
from kaji_nb.transcript.markdown import StreamedMarkdown, markdown_html

MATHS = '<span class="k-math"'
BLOCKS = [
    "# Title",
    "Setext\n===",
    "Plain *text* with `code`\nover two lines.",
    "- one\n- two\n  - nested",
    "1. loose\n\n2. list\n\n   with more",
    "```python\nx = 1\n\ny = 2\n```",
    "    indented\n\n    code",
    "> quoted\n> text",
    "| a | b |\n|---|---|\n| 1 | 2 |",
    "$$\nx^2\n\n+ 1\n$$",
    "It costs $3 or $8.",
    "---",
]


def test_a_price_before_bracketed_maths():
    assert markdown_html("It fell by $30 ($x^2$).").startswith(f"<p>It fell by $30 ({MATHS}")
    assert markdown_html("$2(x+1)$").startswith(f"<p>{MATHS}")


def test_columns_keep_their_alignment():
    assert '<td>1</td> <td align="right">2</td>' in markdown_html("| a | b |\n|---|--:|\n| 1 | 2 |")


def test_prices_stay_text_maths_is_typeset_and_code_is_untouched():
    html = markdown_html("Tea is $3, cake is $8, and $x^2$ grows.\n\n```\necho $PATH \\( $HOME\n```")

    assert f"Tea is $3, cake is $8, and {MATHS}" in html and html.count("<math") == 1 and "<msup>" in html
    assert "<code>echo $PATH \\( $HOME</code>" in html


@pytest.mark.parametrize(("text", "is_maths"), [(r"\(a+b\)", True), (r"\[a+b\]", True), (r"\[1\]", False)])
def test_bracketed_maths(text, is_maths):
    assert ("<math" in markdown_html(text)) == is_maths


@pytest.mark.parametrize(
    ("tex", "sign"),
    [
        (r"\begin{aligned} a &= b \\ c &= d \end{aligned}", "</mtr><mtr>"),
        (r"a = b \\ c = d", "</mtr><mtr>"),
        (r"a \quad b", 'width="1em"'),
        (r"\sum_{i=1}^n i", "<munderover>"),
        (r"\text{net\_5\%}", "<mtext>net_5%</mtext>"),
        (r"\unheardof{x}", r"<p><code>\unheardof{x}</code>"),
    ],
)
def test_maths_as_models_write_it(tex, sign):
    assert sign in markdown_html(f"$$\n{tex}\n$$")


def test_lines_break_where_they_were_written_and_in_table_cells():
    assert markdown_html("a\nb").count("<br>") == 1 and "<br>" not in markdown_html("`a<br>b`")
    assert "<td>1<br> 2</td>" in markdown_html("| a |\n|-|\n| 1<br/>2 |")


@pytest.mark.parametrize("seed", range(25))
def test_streamed_markdown_equals_the_whole(seed):
    chance, stream = random.Random(seed), StreamedMarkdown()
    text, end = "\n\n".join(chance.choices(BLOCKS, k=6)), 0
    while end < len(text):
        end += chance.randint(1, 12)
        pieces = stream.update(text[:end])

    assert "".join(pieces) == markdown_html(text)


def test_streaming_renders_no_more_than_a_multiple_of_the_text(monkeypatch):
    rendered = []
    monkeypatch.setattr(markdown, "markdown_html", lambda text: rendered.append(len(text)) or "")
    stream, text = StreamedMarkdown(), "A paragraph of some forty characters.\n\n" * 300
    for end in range(20, len(text), 20):
        stream.update(text[:end])

    assert len(text) < sum(rendered) < 5 * len(text)


def test_a_long_streaming_fence_is_shown_whole_and_highlighted_only_a_few_times_over(monkeypatch):
    lexer, lexed = code._lexer("python"), []
    lex = lexer.get_tokens_unprocessed
    monkeypatch.setattr(lexer, "get_tokens_unprocessed", lambda text: lexed.append(len(text)) or lex(text))
    stream, source = StreamedMarkdown(), "if a < b: print('<script>')\n" * 600
    for end in range(2_100, len(source), 100):
        [html] = stream.update("```python\n" + source[:end])
        assert unescape(re.sub("<[^>]*>", "", html)) == source[:end].removesuffix("\n")
        assert 'class="k-k"' in html

    assert sum(lexed) < 6 * len(source)
    whole = f"```python\n{source}```"
    assert "".join(stream.update(whole)) == markdown_html(whole)


@pytest.mark.parametrize(
    ("head", "row"),
    [("", "item{} and "), ("", "- item{}\n"), ("", "{0}. item{0}\n\n"), ("| a |\n|---|\n", "| item{} |\n")],
    ids=["paragraph", "bullets", "numbers", "table"],
)
def test_a_long_block_streams_in_pages_and_ends_as_one(monkeypatch, head, row):
    rendered = []
    monkeypatch.setattr(markdown, "PAGE", 200)
    monkeypatch.setattr(markdown, "markdown_html", lambda t: rendered.append(len(t)) or markdown_html(t))
    stream, text = StreamedMarkdown(), "Before.\n\n" + head + "".join(map(row.format, range(1, 300)))
    for end in [*range(30, len(text), 37), len(text)]:
        html = "".join(stream.update(text[:end]))
        assert re.findall(r"item\d*", html) == re.findall(r"item\d*", text[:end])

    assert "|" not in html
    assert sum(rendered) < 8 * len(text)
    text += "\n\n# After\n"
    assert "".join(stream.update(text)) == markdown_html(text)


@pytest.mark.parametrize("seed", range(25))
def test_pages_leave_no_trace_once_their_block_has_ended(monkeypatch, seed):
    monkeypatch.setattr(markdown, "PAGE", 10)
    chance, stream = random.Random(seed), StreamedMarkdown()
    text, end = "\n\n".join(chance.choices(BLOCKS, k=6)) + "\n\n# End\n", 0
    while end < len(text):
        end += chance.randint(1, 12)
        pieces = stream.update(text[:end])

    assert "".join(pieces) == markdown_html(text)
