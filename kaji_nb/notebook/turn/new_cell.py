"""The cell that an answer asks for: all of its steps, with each mask put back to what it stood for."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from textwrap import dedent
from typing import NamedTuple

from kaji_nb.core.errors import KajiError
from kaji_nb.core.secret_patterns import Finding
from kaji_nb.core.secrets import ANY_MASK, Secrets
from kaji_nb.core.text import plain, shared_start

_FENCE = re.compile(r"^[ \t]*(`{3,})[ \t]*(\w*)[ \t]*\n(.*?)^[ \t]*\1", re.DOTALL | re.MULTILINE)
_AGAIN = "Run the cell again to ask anew."


class _Hidden(NamedTuple):
    """A secret, and the letters and digits around it on its line."""

    text: str
    before: str
    """Backwards."""
    after: str


def new_cell(answer: str, sources: Sequence[str], secrets: Secrets) -> str:
    """`sources` are the cells that the user ran, the likeliest subject of the answer first."""
    blocks = [(match[2].lower(), dedent(match[3]).strip("\n")) for match in _FENCE.finditer(answer)]
    python = [code for language, code in blocks if language in ("python", "py", "python3", "ipython")]
    # A block that names no language may as well be an error or an output.
    steps = list(filter(None, python or [code for _, code in blocks][-1:]))
    if not steps:
        raise KajiError("INVALID_ANSWER", "The answer holds no block of code", hint=_AGAIN)
    old = {line for source in sources[:20] for line in _lines(secrets.mask(source, code=True))}
    kept = [step for n, step in enumerate(steps, 1) if not _is_superseded(step, steps[n:], old)]
    return _restored(plain("\n\n".join(kept)), sources, secrets)


def _lines(code: str) -> list[str]:
    return list(filter(None, (line.partition("  #")[0].strip() for line in code.splitlines())))


def _is_superseded(step: str, later: Sequence[str], old: set[str]) -> bool:
    """It is repeated further on, or it quotes old code that is rewritten further on."""
    lines = [line for line in _lines(step) if not line.startswith("#")]
    following = [line for code in later for line in _lines(code)]
    if not following or set(lines) <= set(following):
        return bool(following)
    alike = (
        SequenceMatcher(None, line, other).ratio() > 0.6 for line in lines[:50] for other in following[:100]
    )
    is_import = all(line.startswith(("import ", "from ")) for line in lines)
    return old.issuperset(lines) and (not is_import or any(alike))


def _restored(code: str, sources: Sequence[str], secrets: Secrets) -> str:
    if not (masks := [Finding(*mask.span()) for mask in ANY_MASK.finditer(code)]):
        return code
    literal = [[Finding(*mask.span()) for mask in ANY_MASK.finditer(source)] for source in sources]
    places = [
        sorted(secrets.places(source, code=True) + own) for source, own in zip(sources, literal, strict=True)
    ]
    by_cell = [_hidden(source, found) for source, found in zip(sources, places, strict=True)]
    if not (candidates := [each for cell in by_cell for each in cell]):
        return code
    texts: list[str] = []
    for mask in _hidden(code, masks):
        unused = {each.text for each in by_cell[0]} - set(texts)
        best = max(candidates, key=lambda each: (_likeness(each, mask), each.text not in texts))
        if _likeness(best, mask) < 3 and len(unused) != 1 and (best.before, best.after) != mask[1:]:
            message = "The answer's code holds a mask, and it is unclear which secret that stands for"
            raise KajiError("INVALID_ANSWER", message, hint="Copy the code from the card, and fill it in.")
        texts.append(unused.pop() if _likeness(best, mask) < 3 and len(unused) == 1 else best.text)
    return ANY_MASK.sub(lambda _: texts.pop(0), code)


def _hidden(code: str, places: list[Finding]) -> list[_Hidden]:
    edges = [0, *(edge for place in places for edge in place[:2]), len(code)]
    between = [code[start:end].split("\n") for start, end in zip(edges[::2], edges[1::2], strict=True)]
    return [
        _Hidden(
            code[start:end], re.sub(r"\W", "", between[n][-1])[::-1], re.sub(r"\W", "", between[n + 1][0])
        )
        for n, (start, end, _) in enumerate(places)
    ]


def _likeness(one: _Hidden, other: _Hidden) -> int:
    whole = 3 if one.before and one.before == other.before else 0
    return whole + shared_start(one.before, other.before) + shared_start(one.after, other.after)
