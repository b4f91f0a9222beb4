"""The last step for all foreign HTML: no scripts, no styles, and nothing that loads from elsewhere."""

from functools import cache

import nh3

from kaji_nb.transcript.code import CLASSES

_TAGS = """a b blockquote br caption code dd del details div dl dt em h1 h2 h3 h4 h5 h6 hr i img li ol p pre s
    small span strong sub summary sup table tbody td tfoot th thead tr u ul"""
_MATHML = """annotation math menclose mfrac mi mmultiscripts mn mo mover mpadded mphantom mroot mrow ms mspace
    msqrt mstyle msub msubsup msup mtable mtd mtext mtr munder munderover semantics"""
_MATHML_ATTRIBUTES = """accent columnalign display displaystyle fence form linethickness mathvariant maxsize
    minsize movablelimits notation scriptlevel stretchy width"""
_CELL = {"align", "colspan", "rowspan"}


def sanitize(html: str) -> str:
    return _cleaner().clean(html)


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
        attribute_filter=_safe_address,
        url_schemes={"http", "https", "mailto", "data"},
        set_tag_attribute_values={"a": {"target": "_blank"}},
    )


def _safe_address(tag: str, attribute: str, value: str) -> str | None:
    if attribute == "src":
        return value if value.startswith("data:image/") else None
    if attribute == "href":
        return value if value.lower().startswith(("http://", "https://", "mailto:")) else None
    return value
