"""A model's Markdown as safe HTML, whole or as it streams."""

import re
from functools import cache
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline, emphasis
from mdit_py_plugins.dollarmath import dollarmath_plugin

from kaji_nb.core.text import plain
from kaji_nb.transcript.code import code_html, growing_code_html
from kaji_nb.transcript.sanitize import sanitize

PAGE = 3_000
MAX_TEX = 2_000
_PAGE_ENDS = {
    # Between words if it has any, and never in a line that may begin another kind of block.
    "paragraph_open": re.compile(r"(?:.*\n)?(?![#|$>\s]|```|~~~)(?:[^\n]+ |[^\n]+)(?=\w)", re.DOTALL),
    "table_open": re.compile(r"\s*+[^\n]*\n.+\n(?=\|)", re.DOTALL),
    "bullet_list_open": re.compile(r".+\n(?=[-+*] )", re.DOTALL),
    "ordered_list_open": re.compile(r".+\n(?=\d+[.)] )", re.DOTALL),
}
_BRACKETED = re.compile(rf"\\\((.{{1,{MAX_TEX}}}?)\\\)|\\\[(.{{1,{MAX_TEX}}}?)\\\]", re.DOTALL)
_BREAK = re.compile(r"<br ?/?>\n?")
_BETWEEN_BLOCKS = re.compile(r"(<br>|</?(?:p|li|[ou]l|h\d|t[rdh]|thead|tbody|table|blockquote)>)\n")
_FENCE = re.compile(r"\n*(?P<marker>`{3,}|~{3,})(?P<language>[\w+#-]*)\n")
_PRICE = re.compile(rf"\$\d[^$]{{0,{MAX_TEX}}}[(\[\"“]\$")
_CJK = "[\u1100-\u11ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]"
"""Slow to compile, so that waits until it is needed."""
_FENCED_OR_TABLE = re.compile(
    r"^[ >]*(?P<fence>```|~~~)(?s:.*?)(?:^[ >]*(?P=fence)|\Z)"
    r"|^.+\n(?P<rule>(?=.*\|)(?=.*-)[ >|:-]+)$(?:\n.*\|.*)*",
    re.MULTILINE,
)
_SPAN = re.compile(
    r"`[^`]+`|\$\$[^$]+\$\$|(?<![\d\\])\$(?![\s|]\s)[^\s$](?:[^$]*[^\s$])?\$(?!\d)|\\\(.{1,500}?\\\)"
)
_BAR = re.compile(r"(?<!\\)\|")
# Models write these often, and latex2mathml knows none of them.
_ROWS = re.compile(r"\\(begin|end)\{(?:aligned|eqnarray|gather|gathered|multline)\*?\}")
_TEXT = re.compile(r"<mtext[^<]*")
_TAG = re.compile(r"<[A-Za-z/!][^<]*>")


def markdown_html(text: str) -> str:
    # A notebook stores each line apart, which costs more than a short paragraph does.
    return _BETWEEN_BLOCKS.sub(r"\1 ", sanitize(markdown_parser().render(plain(text))))


class StreamedMarkdown:
    """Renders each finished block once, so that a long answer costs no more than its length.

    Until it ends, a long table, list or paragraph is shown in pages, of which only the last is drawn again.
    """

    def __init__(self) -> None:
        self.text = ""
        self._settled: list[str] = []
        self._offset = 0
        self._pages: list[str] = []
        self._page_offset = 0
        self._table_head = ""

    def update(self, text: str) -> list[str]:
        """The HTML of `text`, in pieces. Each call's text must extend the last one's."""
        self.text, rest = text, text[self._offset :]
        if (fence := _FENCE.match(rest)) and fence["marker"] not in (code := rest[fence.end() :]):
            # Nothing but its marker ends a fence, so there is nothing to parse.
            return [*self._settled, growing_code_html(plain(code).removesuffix("\n"), fence["language"])]
        blocks = _blocks(self._last_page(text))
        if len(blocks) > 1:
            self._settle(rest, _blocks(rest) if self._pages else blocks)
        elif len(text) - self._page_offset > PAGE:
            self._turn_page(text, blocks[0][0] if blocks else "paragraph_open")
        return [*self._settled, *self._pages, markdown_html(self._last_page(text))]

    def _last_page(self, text: str) -> str:
        return self._table_head + text[self._page_offset :]

    def _settle(self, rest: str, blocks: list[tuple[str, int]]) -> None:
        if len(blocks) > 1 and (head := "\n".join(rest.split("\n")[: blocks[-1][1]])).count("$$") % 2 == 0:
            self._settled.append(markdown_html(head))
            self._offset += len(head) + 1
        self._pages, self._page_offset, self._table_head = [], self._offset, ""

    def _turn_page(self, text: str, kind: str) -> None:
        if kind in _PAGE_ENDS and (page := _PAGE_ENDS[kind].match(text, self._page_offset)):
            self._pages.append(markdown_html(self._table_head + page[0]))
            if kind == "table_open" and not self._table_head:
                self._table_head = "".join(line + "\n" for line in page[0].lstrip().split("\n")[:2])
            self._page_offset = page.end()


def _blocks(text: str) -> list[tuple[str, int]]:
    """The kind and first line of each. An unfinished line is left out, since it may yet change its role."""
    tokens = markdown_parser().parse(plain(text.rpartition("\n")[0]))
    return [(token.type, token.map[0]) for token in tokens if token.level == 0 and token.map]


@cache
def markdown_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    # Prices stay text: maths has no space inside its dollars, and no digit just outside them.
    dollarmath_plugin(parser, allow_labels=False, allow_space=False, allow_digits=False, double_inline=True)
    parser.inline.ruler.before("escape", "math_brackets", _bracketed_math)
    parser.inline.ruler.before("math_inline", "price", _price)
    parser.inline.ruler.before("autolink", "break_tag", _break_tag)
    parser.inline.ruler.at("emphasis", _emphasis)
    parser.core.ruler.after("normalize", "bars_in_cells", _escape_bars_in_cells)
    parser.add_render_rule("td_open", _cell)
    parser.add_render_rule("th_open", _cell)
    for kind in ("math_inline", "math_inline_double", "math_block"):
        parser.add_render_rule(kind, _math)
    parser.add_render_rule("fence", _code)
    parser.add_render_rule("code_block", _code)
    parser.add_render_rule("image", _image)
    return parser


def _emphasis(state: StateInline, silent: bool) -> bool:
    """Chinese, Japanese and Korean put no space beside punctuation, which CommonMark's rule counts on."""
    start, known = state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[start - 1 : start], state.src[state.pos : min(state.pos + 1, state.posMax)]
    if state.src[start] == "*" and not (before + after).isascii() and re.search(_CJK, before + after):
        for delimiter in state.delimiters[known:]:
            delimiter.open, delimiter.close = bool(after.strip()), bool(before.strip())
    return True


def _escape_bars_in_cells(state: StateCore) -> None:
    """Models leave a bar in a cell's maths or code unescaped. It shows in a row that has too many cells."""

    def cells(row: str) -> int:
        return len(_BAR.split(row.strip(" >").strip("|")))

    def escaped(row: str, columns: int) -> str:
        return _SPAN.sub(lambda span: _BAR.sub(r"\\|", span[0]), row) if cells(row) > columns else row

    def mended(table: re.Match[str]) -> str:
        rule = table["rule"]
        return "\n".join(escaped(row, cells(rule)) for row in table[0].split("\n")) if rule else table[0]

    if "|" in state.src:
        state.src = _FENCED_OR_TABLE.sub(mended, state.src)


def _bracketed_math(state: StateInline, silent: bool) -> bool:
    match = _BRACKETED.match(state.src, state.pos, state.posMax)
    if not match or (match[2] or "").isalnum():  # \[1\] is a citation.
        return False
    if not silent:
        state.push("math_inline" if match[1] else "math_inline_double", "math", 0).content = (
            match[1] or match[2]
        )
    state.pos = match.end()
    return True


def _price(state: StateInline, silent: bool) -> bool:
    """In `$30 ($x$)` the second dollar opens maths, so the first cannot."""
    if not _PRICE.match(state.src, state.pos, state.posMax):
        return False
    if not silent:
        state.pending += "$"
    state.pos += 1
    return True


def _break_tag(state: StateInline, silent: bool) -> bool:
    """The one tag that is markup, since a table's cell has no other way to begin a line."""
    if not (match := _BREAK.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("hardbreak", "br", 0)
    state.pos = match.end()
    return True


def _cell(renderer: object, tokens: Any, index: int, options: object, env: object) -> str:
    """Alignment as an attribute, since styles are stripped."""
    tag, side = tokens[index].tag, tokens[index].attrs.get("style", "").removeprefix("text-align:")
    return f'<{tag} align="{side}">' if side else f"<{tag}>"


def _math(renderer: object, tokens: Any, index: int, options: object, env: object) -> str:
    kind = tokens[index].type
    html = _maths_html(tokens[index].content.strip(), "inline" if kind == "math_inline" else "block")
    return f"<p>{html}</p>" if kind == "math_block" else html


def _code(renderer: object, tokens: Any, index: int, options: object, env: object) -> str:
    language = tokens[index].info.split()
    return code_html(tokens[index].content.removesuffix("\n"), language[0] if language else "")


def _image(renderer: object, tokens: Any, index: int, options: object, env: object) -> str:
    """Loading an image would send its address, and any data in it, to a stranger."""
    return f"<em>[image not loaded: {escape(tokens[index].content or 'no description')}]</em>"


def _maths_html(tex: str, display: str) -> str:
    """Where styles are stripped, MathML is too, and its bare letters mislead. There the TeX shows instead."""
    if not (mathml := _mathml(tex, display)):
        return f"<code>{escape(tex)}</code>"
    return f'<span class="k-math" hidden="hidden">{mathml}</span><code class="k-tex">{escape(tex)}</code>'


def _mathml(tex: str, display: str) -> str:
    from latex2mathml.converter import convert

    if len(tex) > MAX_TEX or _TAG.search(tex):
        return ""
    if "\\\\" in tex and "\\begin" not in tex and "\\substack" not in tex:
        tex = rf"\begin{{align*}}{tex}\end{{align*}}"
    try:
        mathml = convert(_ROWS.sub(r"\\\1{align*}", tex), display=display)
    except Exception:  # It raises many kinds, with no common base.
        return ""
    if re.search(r">\\[A-Za-z]", mathml):  # A command that it does not know.
        return ""
    return _TEXT.sub(lambda text: re.sub(r"\\([%$&#_])", r"\1", text[0]), mathml)
