"""TeX as MathML, which browsers typeset with no script. The result is yet to be sanitised."""

import re
from html import escape

MAX_TEX = 2_000

# Models write these often, and latex2mathml knows none of them.
_ROWS = re.compile(r"\\(begin|end)\{(?:aligned|eqnarray|gather|gathered|multline)\*?\}")
_TEXT = re.compile(r"<mtext[^<]*")
_TAG = re.compile(r"<[A-Za-z/!][^<]*>")


def maths_html(tex: str, display: str) -> str:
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
