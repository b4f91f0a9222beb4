"""A model's Markdown as safe HTML, whole or as it streams."""

import re
from functools import cache
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from mdit_py_plugins.dollarmath import dollarmath_plugin

from kaji_nb.transcript.code import code_html, growing_code_html
from kaji_nb.transcript.plain import plain
from kaji_nb.transcript.sanitize import sanitize

MAX_TEX = 2_000
_BRACKETED = re.compile(rf"\\\((.{{1,{MAX_TEX}}}?)\\\)|\\\[(.{{1,{MAX_TEX}}}?)\\\]", re.DOTALL)
_FENCE = re.compile(r"\n*(?P<marker>`{3,}|~{3,})(?P<language>[\w+#-]*)\n")
_PRICE = re.compile(rf"\$\d[^$]{{0,{MAX_TEX}}}[(\[\"“]\$")


def markdown_html(text: str) -> str:
    return sanitize(_parser().render(plain(text)))


class StreamedMarkdown:
    """Renders each finished block once, so that a long answer costs no more than its length."""

    def __init__(self) -> None:
        self._settled: list[str] = []
        self._offset = 0

    def update(self, text: str) -> list[str]:
        """The HTML of `text`, in pieces. Each call's text must extend the last one's."""
        rest = text[self._offset :]
        if (fence := _FENCE.match(rest)) and fence["marker"] not in (code := rest[fence.end() :]):
            # Nothing but its marker ends a fence, so there is nothing to parse.
            return [*self._settled, growing_code_html(plain(code).removesuffix("\n"), fence["language"])]
        lines = rest.split("\n")
        tokens = _parser().parse(plain("\n".join(lines[:-1])))  # An unfinished line may yet change its role.
        starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
        if len(starts) > 1 and (head := "\n".join(lines[: starts[-1]])).count("$$") % 2 == 0:
            self._settled.append(markdown_html(head))
            self._offset += len(head) + 1
        return [*self._settled, markdown_html(text[self._offset :])]


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    # Prices stay text: maths has no space inside its dollars, and no digit just outside them.
    dollarmath_plugin(parser, allow_labels=False, allow_space=False, allow_digits=False, double_inline=True)
    parser.inline.ruler.before("escape", "math_brackets", _bracketed_math)
    parser.inline.ruler.before("math_inline", "price", _price)
    parser.add_render_rule("td_open", _cell)
    parser.add_render_rule("th_open", _cell)
    for kind in ("math_inline", "math_inline_double", "math_block"):
        parser.add_render_rule(kind, _math)
    parser.add_render_rule("fence", _code)
    parser.add_render_rule("code_block", _code)
    parser.add_render_rule("image", _image)
    return parser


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


def _cell(renderer: object, tokens: Any, index: int, options: object, env: object) -> str:
    """Alignment as an attribute, since styles are stripped."""
    tag, side = tokens[index].tag, tokens[index].attrs.get("style", "").removeprefix("text-align:")
    return f'<{tag} align="{side}">' if side else f"<{tag}>"


def _math(renderer: object, tokens: Any, index: int, options: object, env: object) -> str:
    from latex2mathml.converter import convert

    tex = tokens[index].content.strip()
    display = "inline" if tokens[index].type == "math_inline" else "block"
    try:
        mathml = convert(tex) if len(tex) <= MAX_TEX and not re.search(r"<[A-Za-z/!][^<]*>", tex) else ""
    except Exception:  # It raises many kinds, with no common base.
        mathml = ""
    if not mathml:
        return f"<code>{escape(tex)}</code>"
    body = mathml.partition(">")[2].removesuffix("</math>")
    # Viewers that strip MathML, such as an untrusted notebook, are left with the annotation.
    source = f"<annotation> ({escape(tex)})</annotation>" if re.search(r"[\\^_]", tex) else ""
    return f'<math display="{display}"><semantics>{body}{source}</semantics></math>'


def _code(renderer: object, tokens: Any, index: int, options: object, env: object) -> str:
    language = tokens[index].info.split()
    return code_html(tokens[index].content.removesuffix("\n"), language[0] if language else "")


def _image(renderer: object, tokens: Any, index: int, options: object, env: object) -> str:
    """Loading an image would send its address, and any data in it, to a stranger."""
    return f"<em>[image not loaded: {escape(tokens[index].content or 'no description')}]</em>"
