"""The last step for all foreign HTML: no script, nothing that loads, and no style but a cell's colours."""

import re
from collections import defaultdict
from functools import cache

import nh3

from kaji_nb.transcript.code import CLASSES

_TAGS = """a b blockquote br caption code dd del details div dl dt em h1 h2 h3 h4 h5 h6 hr i img li ol p pre s
    small span strong sub summary sup table tbody td tfoot th thead tr u ul"""
_MATHML = """annotation math menclose mfrac mi mmultiscripts mn mo mover mpadded mphantom mroot mrow ms mspace
    msqrt mstyle msub msubsup msup mtable mtd mtext mtr munder munderover semantics"""
_MATHML_ATTRIBUTES = """accent columnalign display displaystyle fence form linethickness mathvariant maxsize
    minsize movablelimits notation scriptlevel stretchy width"""
_CELL = {"align", "colspan", "rowspan", "style"}
_CELL_PROPERTIES = "background background-color color font-style font-weight text-align text-decoration"
# No quote, escape or function that could name an address.
_STYLE_VALUE = re.compile(
    r"(?:[\w\s#%.,)-]|(?<=rgb)\(|(?<=rgba|hsla)\(|(?<=hsl)\(|(?<=linear-gradient)\(){1,300}"
)
_STYLESHEET = re.compile(r"<style[^<>]*>([^<]*)</style>")
_CELL_WITH_ID = re.compile(r'<t[dh] id="([\w-]+)"')


def sanitize(html: str) -> str:
    return _cleaner().clean(html)


def with_cell_styles(html: str) -> str:
    """A pandas Styler colours its cells by their ids. Its rules move into them, to reach no further."""
    styles: defaultdict[str, str] = defaultdict(str)
    for rule in "".join(_STYLESHEET.findall(html)).split("}"):
        selectors, _, declarations = rule.partition("{")
        style = _safe_style(declarations)
        for selector in selectors.split(","):
            styles[selector.strip()] += style
    return _CELL_WITH_ID.sub(lambda cell: '{} style="{}"'.format(cell[0], styles[f"#{cell[1]}"]), html)


def _safe_style(style: str) -> str:
    pairs = (declaration.partition(":") for declaration in style.split(";"))
    kept = {name.strip().lower(): value.strip() for name, _, value in pairs if _STYLE_VALUE.fullmatch(value)}
    return "".join(f"{name}:{value};" for name, value in kept.items() if name in _CELL_PROPERTIES.split())


def _readable(style: str) -> str:
    """A highlight brings no colour for its text, and a dark theme's would be white on yellow."""
    ground = re.search(
        r"(?:^|;)background-color:(?!transparent|inherit|none)([a-z]+|#(?:\w{3}){1,2});", style
    )
    if not ground or re.search(r"(?:^|;)color:", style):
        return style
    return f"{style}color:lch(from {ground[1]} calc((50 - l) * infinity) 0 0);"


@cache
def _cleaner() -> nh3.Cleaner:
    return nh3.Cleaner(
        tags={*_TAGS.split(), *_MATHML.split()},
        attributes={
            "*": set(),
            "a": {"href"},
            "img": {"src", "alt"},
            "ol": {"start"},
            "span": {"hidden"},
            "td": _CELL,
            "th": _CELL,
            **{tag: set(_MATHML_ATTRIBUTES.split()) for tag in _MATHML.split()},
        },
        allowed_classes={"pre": CLASSES, "span": {*CLASSES, "k-math"}, "code": {"k-tex"}},
        attribute_filter=_safe_value,
        url_schemes={"http", "https", "mailto", "data"},
        set_tag_attribute_values={"a": {"target": "_blank"}},
    )


def _safe_value(tag: str, attribute: str, value: str) -> str | None:
    if attribute == "style":
        return _readable(_safe_style(value)) or None
    if attribute == "src":
        return value if value.startswith("data:image/") else None
    if attribute == "href":
        return value if value.lower().startswith(("http://", "https://", "mailto:")) else None
    return value
