"""The numbers of an answer, and which of them nothing that the model was given backs."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

MAX_CHECKED = 500
"""Numbers of one answer."""
MAX_ROUNDING = 0.05
"""Trailing zeros, as in "about 1,200", may stand for this share of a number at most."""

_SCALES = {
    **dict.fromkeys(("%", "percent", "per cent", "percentage", "pp"), 0.01),
    **dict.fromkeys(("k", "thousand"), 1e3),
    **dict.fromkeys(("m", "mn", "million"), 1e6),
    **dict.fromkeys(("b", "bn", "billion"), 1e9),
    **dict.fromkeys(("t", "trillion"), 1e12),
}
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:[a-z]{1,6}|\.)?"
_YEAR = r"(?:19|20)\d\d(?![.,]?\d)"
_DAY_AND_YEAR = rf"(?: \d\d?(?:st|nd|rd|th)?,?)? {_YEAR}"
_FROM_A_LETTER = "|".join(
    [
        r"(?i:step|table|figure|turn|cell|option) \d{1,3}\b(?![.,]\d)",
        rf"{_MONTH}(?:{_DAY_AND_YEAR}| \d\d?\b(?![.,]\d|%))",
        rf"(?i:in|since|from|until|during|between|years?|[QH]\d) {_YEAR}(?:(?: and | to |[–-]){_YEAR})?",
    ]
)
_FROM_A_DIGIT = "|".join(
    [
        r"\d{4}-\d\d(?:-\d\dT?)?\b|\d{1,4}/\d\d?/\d{1,4}\b|\d+(?:\.\d+){2}(?<!\.\d{3})\b",
        r"\d\d?:\d\d(?::\d\d)?\b",
        rf"\d\d?(?:st|nd|rd|th)? {_MONTH}{_DAY_AND_YEAR}|\d\d? {_MONTH}\b",
        r"\d+(?:st|nd|rd|th)\b",
    ]
)
# All of these are tried at each character of an answer, so each group first rules itself out cheaply.
_NO_CLAIM = "|".join(
    [
        # Blocks of code, and the numbers of a list.
        r"^(?:[ \t]*(?P<fence>```|~~~)(?s:.*?)(?:(?P=fence)|\Z)|[ \t>#*_-]*\d{1,3}[.)](?=[*_]*\s))",
        r"`(?=[^`\n]*[A-Za-z_]{2})[^`\n]*`|`[^`\n\d]*`",  # Code.
        r"\[\^?\d{1,3}\]|\((?<=\s\()\d\)|\^\{?-?\d+",  # Notes, and x^2.
        rf"\b(?=\w)(?:\w++://\S+|(?=\d)(?:{_FROM_A_DIGIT})|(?=[\w.]++ \d)(?:{_FROM_A_LETTER}))",
        r"[A-Za-z_](?<![A-Za-z_].)[A-Za-z_]*+-?\d[\w.]*",  # Q3.
    ]
)
_DIGITS = r"\d+(?:(?:[.,]|\{,\})\d+|['’_\u00a0\u202f ]\d{3}(?![\d%]))*(?:[eE][-+]?\d+)?|\.\d+"
_UNIT = r"\s?\\?%|\s?(?i:per ?cent(?:age)?|pp|thousand|[mb]illion|trillion|[mb]n)\b|[kKMBTm]\b"
_SIGN = r"(?:(?<![\w%)])[-−])?"
_CLAIM = rf"(?=[-−.\d])(?P<number>{_SIGN}(?P<digits>{_DIGITS})(?P<unit>{_UNIT})?)"
_NO_START = r"(?<=[A-Za-z])[A-Za-z]|(?<=.) "
NUMBER = re.compile(rf"(?!{_NO_START})(?:{_NO_CLAIM}|{_CLAIM})", re.MULTILINE)
"""A match with no `number` is digits that claim nothing, such as a date."""
_GIVEN = re.compile(rf"(?=[\d.])(?P<digits>{_DIGITS})(?P<unit>{_UNIT})?")
_PLAIN = re.compile(r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class _Claim:
    written: str
    ranges: list[tuple[float, float]]
    """The values that it may be a rounding of. Signs are left out, since a fall of 3 is a change of -3."""


def unchecked_numbers(answer: str, sources: Iterable[str]) -> list[str]:
    """As written, each once. Sources are read only until all numbers are backed."""
    found = {match["number"]: match for match in NUMBER.finditer(answer) if match["number"]}
    claims = [_claim(match) for match in list(found.values())[:MAX_CHECKED]]
    for source in sources if claims else ():
        values = [*sorted(set(_given(source))), math.inf]
        claims = [
            claim
            for claim in claims
            if not any(values[bisect_left(values, low)] <= high for low, high in claim.ranges)
        ]
        if not claims:
            break
    return [claim.written for claim in claims]


def _claim(match: re.Match[str]) -> _Claim:
    ranges = []
    for digits in _readings(match["digits"]):
        value, (mantissa, _, exponent) = float(digits), digits.lower().partition("e")
        whole, _, fraction = mantissa.partition(".")
        slack = float(f"0.5e{int(exponent[:5] or 0) - len(fraction)}")
        if not fraction:
            zeros = len(whole) - len(whole.rstrip("0"))
            slack = max(slack, min(float(f"0.5e{zeros}"), value * MAX_ROUNDING))
        slack *= 1 + 1e-9
        ranges += [((value - slack) * by, (value + slack) * by) for by in {1.0, _scale(match["unit"])}]
    return _Claim(match["number"], [bounds for bounds in ranges if math.isfinite(bounds[1])])


def _given(source: str) -> Iterator[float]:
    """In data, `1,234` may be one number or two, so it gives all three."""
    for digits, unit in set(_GIVEN.findall(source)):
        for value in map(float, {*_readings(digits), *_PLAIN.findall(digits)}):
            yield from (value, value * _scale(unit))


def _readings(digits: str) -> list[str]:
    """As Python spells it, with either of `.` and `,` as the decimal sign."""
    digits = re.sub(r"['’_\s{}]", "", digits)
    readings = []
    for point, group in (".,", ",."):
        grouped = rf"[1-9]\d?\d?(?:[{group}]\d\d\d?)*[{group}]\d{{3}}"
        if re.fullmatch(rf"(?:{grouped}|\d*)(?:[{point}]\d+)?(?:[eE].+)?", digits):
            readings.append(digits.replace(group, "").replace(point, "."))
    # `1,234` and `1.234` are read the English way. What is no number at all, such as `1,2,3`, is a list.
    return readings[:1] or _PLAIN.findall(digits)


def _scale(unit: str | None) -> float:
    return _SCALES.get((unit or "").strip().lstrip("\\").lower(), 1.0)
