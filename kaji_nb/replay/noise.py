"""What differs between two runs of the same code on the same data: addresses, timings and warnings."""

import re

from kaji_nb.runtime.guidance import findings

_DURATION = r"\d[\d.]*(?:e-?\d+)? ?(?:[nµμum]s|s|secs?|seconds?|min|minutes?|milliseconds?)\b"
_TOOK = "took|elapsed(?: time)?|(?:done|finished|completed|ran|trained|fitted|loaded) in"
_LABEL = "(?:total )?(?:(?:execution|training|fit|fitting|run) ?)?time(?: taken)?|duration"
_Rules = list[tuple[re.Pattern[str], str]]


def _rules(*rules: tuple[str, str]) -> _Rules:
    return [(re.compile(pattern, re.MULTILINE), replacement) for pattern, replacement in rules]


# A warning, any more sentences of its message, and the line that raised it.
_WARNING = r"^\S.{0,500}?:\d+: (\w*Warning: .*)(?:(?:\n(?=[A-Za-z]\w* \w+ \w|$).*){0,8}?\n  \S.*)?\n?"
_NOISE = _rules(
    (_WARNING, ""),
    (r"(?<= at )0x[0-9A-Fa-f]{6,}", "0x…"),
    (r"\b0x(?:[0-9A-Fa-f]{9,16}(?=>)|7[0-9a-f]{11}\b)", "0x…"),
    (
        r"<run_python \w+>|Cell In\[\d+\]|<ipython-input-[\w-]+>|[^\s\"]{0,200}ipykernel_\d+[/\\]\d+\.py",
        "<code>",
    ),
    # In a listing. The notebook and its tape grow with each turn.
    (r"(\.ipynb|\.jsonl) \([\d,]+ bytes\)$", r"\1 (… bytes)"),
    (r"^(CPU times|Wall time): .*", r"\1: …"),
    (r"^\d.{0,40} per loop \(mean ± std\. dev\..*", "… per loop"),
    (r"\[[\d:]+(?:<[\d:?]+)?, +[\d.?]+ ?\w*/\w+", "[…"),  # tqdm
    (r"^(Date: +)\w{3}, \d\d \w{3} \d{4}", r"\1…"),  # statsmodels
    (r"^(Time: +)\d\d:\d\d:\d\d(?=  )", r"\1…"),
)
_TIMINGS = _rules(
    (rf"(?i)^({_LABEL})(:? ){_DURATION}", r"\1\2…"),
    (r"(?i)^(elapsed(?: time)?|time taken|took)(:? )\d+\.\d{3,}(?:e-\d+)?$", r"\1\2…"),  # With no unit.
    (rf"(?i)\b({_TOOK})(:? +){_DURATION}", r"\1\2…"),
)
_CLOCK = re.compile(
    r"\b(?:time|time_ns|(?:perf_counter|monotonic|process_time)(?:_ns)?|default_timer|timer|timeit|now|utcnow)\("
)


CHART = re.compile(r"^\[The chart: .*\]$\n?", re.MULTILINE)
"""What a model is told of an interactive chart. A record of version 0.1 has none."""


def steady(text: str, timings: bool = True) -> str:
    """Only timings that are named as such go: a bare `31.5 s` may well be a finding."""
    for pattern, replacement in _NOISE + _TIMINGS * timings:
        text = pattern.sub(replacement, text)
    return text


def reads_a_clock(code: str) -> bool:
    """Unless it does, `Duration: 12 min` is a finding too."""
    return bool(_CLOCK.search(code))


def same_result(recorded: str, now: str, timings: bool = True) -> bool:
    recorded, now = findings(recorded, now)
    now = now if CHART.search(recorded) else CHART.sub("", now)
    return _comparable(recorded, timings) == _comparable(now, timings)


def has_new_warning(recorded: str, now: str) -> bool:
    then, warnings = (
        {re.sub(r"[\d.]+", "", w) for w in _NOISE[0][0].findall(text)} for text in (recorded, now)
    )
    return bool(warnings - then)


def _comparable(text: str, timings: bool) -> list[str]:
    # Where a library's own frames are depends on its version.
    text = re.sub(r'^  File "(?!<code>).*(?:\n    .*)*', "", steady(text, timings), flags=re.MULTILINE)
    lines = (line.rstrip() for line in text.split("\n") if not line.endswith(" (… bytes)"))
    return [line for line in lines if line.strip() not in ("", "(no output)", "(no files)")]
