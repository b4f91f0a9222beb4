"""Code as highlighted HTML."""

import math
from functools import lru_cache
from html import escape
from itertools import groupby
from typing import Any

from kaji_nb.core.text import revealed

MAX_HIGHLIGHTED = 50_000
_ALWAYS_COLOURED = 2_000
_STRIDE = 1.25
_CLASSES = {
    "Comment": "k-c",
    "Keyword": "k-k",
    "Operator.Word": "k-k",
    "Literal.String": "k-s",
    "Literal.Number": "k-n",
    "Name.Builtin": "k-b",
    "Name.Function": "k-f",
    "Name.Class": "k-f",
    "Name.Tag": "k-f",
    "Generic.Inserted": "k-add",
    "Generic.Deleted": "k-del",
    "Generic.Subheading": "k-c",
}
CLASSES = {"k-code", "k-hidden", *_CLASSES.values()}


def code_html(code: str, language: str = "") -> str:
    return _block(_highlighted(code, language))


def growing_code_html(code: str, language: str = "") -> str:
    """For code that still streams. Once it is long, colours catch up in strides, to keep the cost linear."""
    if len(code) <= _ALWAYS_COLOURED:
        return code_html(code, language)
    strides = int(math.log(len(code) / _ALWAYS_COLOURED, _STRIDE))
    end = code.rfind("\n", 0, int(_ALWAYS_COLOURED * _STRIDE**strides)) + 1
    return _block(_highlighted_start(code[:end], language) + _shown(code[end:]))


def _block(body: str) -> str:
    return f'<pre class="k-code"><code>{body}</code></pre>'


def _highlighted(code: str, language: str) -> str:
    lexer = _lexer(language.lower()) if language and len(code) <= MAX_HIGHLIGHTED else None
    # Unprocessed, because Pygments would otherwise normalise characters that a reader must see.
    tokens = (
        [(_class(str(kind)), text) for _, kind, text in lexer.get_tokens_unprocessed(code + "\n")]
        if lexer
        else []
    )
    if "".join(text for _, text in tokens) != code + "\n":
        tokens = [("", code + "\n")]
    tokens[-1] = (tokens[-1][0], tokens[-1][1][:-1])
    runs = ((name, "".join(text for _, text in run)) for name, run in groupby(tokens, lambda token: token[0]))
    return "".join(
        f'<span class="{name}">{_shown(text)}</span>' if name else _shown(text) for name, text in runs
    )


_highlighted_start = lru_cache(maxsize=2)(_highlighted)


def _shown(text: str) -> str:
    return revealed(escape(text, quote=False), '<span class="k-hidden">⟨{}⟩</span>'.format)


@lru_cache(maxsize=64)
def _lexer(language: str) -> Any:
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None


@lru_cache(maxsize=512)
def _class(kind: str) -> str:
    return next((name for prefix, name in _CLASSES.items() if kind.startswith(f"Token.{prefix}")), "")
