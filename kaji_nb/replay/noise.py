"""What differs between two runs of the same code on the same data: addresses, timings and warnings."""

import re

_DURATION = r"\d[\d.]*(?:e-?\d+)? ?(?:[nµμum]s|s|secs?|seconds?|min|minutes?|milliseconds?)\b"
_TOOK = "took|elapsed(?: time)?|(?:done|finished|completed|ran|trained|fitted|loaded) in"
_LABEL = "(?:total )?(?:(?:execution|training|fit|fitting|run) ?)?time(?: taken)?|duration"
_NOISE = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        # A warning, any more sentences of its message, and the line that raised it.
        (r"^\S.{0,500}?:\d+: \w*Warning: .*(?:(?:\n(?=[A-Za-z]\w* \w+ \w|$).*){0,8}?\n  \S.*)?\n?", ""),
        (r"(?<= at )0x[0-9A-Fa-f]{6,}", "0x…"),
        (r"\b0x(?:[0-9A-Fa-f]{9,16}(?=>)|7[0-9a-f]{11}\b)", "0x…"),
        (
            r"<run_python \w+>|Cell In\[\d+\]|<ipython-input-[\w-]+>|[^\s\"]{0,200}ipykernel_\d+[/\\]\d+\.py",
            "<code>",
        ),
        (rf"(?i)^({_LABEL})(:? ){_DURATION}", r"\1\2…"),
        (r"(?i)^(elapsed(?: time)?|time taken|took)(:? )\d+\.\d{3,}(?:e-\d+)?$", r"\1\2…"),  # With no unit.
        # In a listing. The notebook and its tape grow with each turn.
        (r"(\.ipynb|\.jsonl) \([\d,]+ bytes\)$", r"\1 (… bytes)"),
        (r"^(CPU times|Wall time): .*", r"\1: …"),
        (r"^\d.{0,40} per loop \(mean ± std\. dev\..*", "… per loop"),
        (r"\[[\d:]+(?:<[\d:?]+)?, +[\d.?]+ ?\w*/\w+", "[…"),  # tqdm
        (r"^(Date: +)\w{3}, \d\d \w{3} \d{4}", r"\1…"),  # statsmodels
        (r"^(Time: +)\d\d:\d\d:\d\d(?=  )", r"\1…"),
        (
            rf"(?i)\b({_TOOK})(:? +){_DURATION}",
            r"\1\2…",
        ),
    )
]


def steady(text: str) -> str:
    """Only timings that are named as such go: a bare `31.5 s` may well be a finding."""
    for pattern, replacement in _NOISE:
        text = pattern.sub(replacement, text)
    return text


def same_result(recorded: str, now: str) -> bool:
    return _comparable(recorded) == _comparable(now)


def _comparable(text: str) -> list[str]:
    # Where a library's own frames are depends on its version.
    text = re.sub(r'^  File "(?!<code>).*(?:\n    .*)*', "", steady(text), flags=re.MULTILINE)
    lines = (line.rstrip() for line in text.split("\n") if not line.endswith(" (… bytes)"))
    return [line for line in lines if line.strip() not in ("", "(no output)", "(no files)")]
