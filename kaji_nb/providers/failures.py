"""What went wrong with a request, and whether to try again."""

from __future__ import annotations

import html
import json
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from math import ceil
from typing import Any, Literal

from kaji_nb.core.keys import MASK, redact
from kaji_nb.core.text import clip, well_formed

FIRST_DELAY = 0.5
LONGEST_BACKOFF = 8
LONGEST_WAIT = 120
MAKE_ROOM = (
    "Send less in one turn, choose a model with a longer context, "
    "or drop the earlier turns with %kaji_reset (in Python, `agent.forget()`)."
)

Problem = Literal["refused", "unreachable", "silent", "dropped", "unreadable", "oversized", "unsent"]

# How servers word each cause.
OVERFLOW = (
    r"context.(length|window|size|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|request_too_large|maximum (number of tokens|model length|prompt length)|exceeded model token limit"
    r"|reduce the length of the messages|range of input length|prompt token count|inputs.{0,3}tokens \+"
)
CAP_TOO_LARGE = r"max_(output_|completion_)?tokens.{0,60}(too large|maximum allowed|range|less than|at most)"
NO_CREDIT = (
    r"insufficient.(quota|balance|credits)|credit balance|budget.(has been )?exceeded"
    r"|used all available credits"
)
SPENT_QUOTA = r"enforced_spend_limit|specified API usage limits|PerDay|\blimit: 0\b"
OVER_ALLOWANCE = r"request too large.{0,300}per min"
NO_TOOLS = r"(tools?|function).{0,60}(not |un)supported|support (tool|function)|tool.choice|tools param"
NO_MODEL = (
    r"model.{0,80}(not.found|not exist|decommissioned|is (unknown|invalid))"
    r"|(unknown|invalid|no such|not a valid).model|deployment.?not.?found"
)
UNKNOWN_FIELD = r"(extra|unknown|unrecogni[sz]ed|unexpected|unsupported) (request )?(input|field|param|arg)"
NEEDS_RESPONSES = "v1/responses|responses api"
GARBLED_CALL = "tool_use_failed|(error parsing|failed to parse) tool call"

# An error inside a stream comes with status 200, and only its type tells what it is.
_STATUS_OF_TYPE = {
    "overloaded": 529,
    "rate_limit|too_many_requests|quota|resource_exhausted": 429,
    "authentication|api_key": 401,
    "permission": 403,
    "not_found": 404,
    "invalid|context_length": 400,
    "api_error|server_error|internal|unavailable|timeout": 500,
}
_LABELS = ("code", "type", "status", "statusCode", "param")
_CONTENTS = ("error_description", "message", "msg", "faultstring", "error", "errors", "fault", "detail")
_QUOTA = re.compile(r'"(?:quotaId|error_code)": "([\w-]{1,200})"')
_ADVISED_WAIT = re.compile(r"(?:retry|try again) (?:in|after) (\d+(?:\.\d+)?) ?(ms|s|seconds?)\b", re.I)
# A client may fetch a token that we never see, as Azure's does.
_TOKEN = re.compile(r"\beyJ[\w-]{8,}(\.[\w-]*)*|(?<=Bearer )[\w.~+/=-]{16,}")


class Failure(Exception):
    """One attempt's failure. It holds no key, and no link to the SDK's exception, which may."""

    def __init__(
        self,
        text: str,
        *,
        problem: Problem = "refused",
        status: int | None = None,
        label: str = "",
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.is_web_page = text.lstrip().startswith("<")
        self.text = _one_line(_title(text) if self.is_web_page else text)
        self.problem = problem
        self.status = status
        self.wording = f"{label} {self.text}"
        self.wait = _wait_asked_for(headers or {}, self.text)
        self._is_final = (headers or {}).get("x-should-retry") == "false"
        super().__init__(self.text)

    @classmethod
    def from_body(
        cls, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> Failure:
        """Servers nest and name the parts of an error in many ways."""
        labels: list[str] = []
        field = ""
        while isinstance(body, dict | list) and body:
            if isinstance(body, list):
                body = body[0]
                continue
            labels += [str(body[key]) for key in _LABELS if body.get(key)]
            labels += _QUOTA.findall(json.dumps(body.get("details"), default=str))
            if isinstance(path := body.get("loc"), list):  # All that FastAPI says of which field it means.
                field = ".".join(str(step) for step in path if step != "body") + ": "
            if (inner := _inner(body)) is None:
                break
            body = inner
        label = " ".join(labels)
        text = field + str(body or "")
        return cls(text, status=status or _implied_status(label), label=label, headers=headers)

    def describe(self, cause: str) -> str:
        """`cause`, with the server's own status and words behind it."""
        detail = ": ".join(filter(None, [str(self.status or ""), clip(self.text.rstrip("."), 300)]))
        return f"{cause} ({detail})" if detail else cause

    def says(self, pattern: str) -> bool:
        return re.search(pattern, self.wording, re.IGNORECASE) is not None

    @property
    def is_overflow(self) -> bool:
        """A rate limit speaks of too many tokens as well, but waiting helps unless one request is over it."""
        return self.status == 413 or self.says(OVER_ALLOWANCE) or (self.status != 429 and self.says(OVERFLOW))

    @property
    def may_be_quirk(self) -> bool:
        """llama.cpp and Ollama answer 500 to what a model cannot take."""
        if self.status not in (400, 404, 413, 415, 422, 500, 501):
            return False
        return self.says(CAP_TOO_LARGE) or not self.says(
            f"{OVERFLOW}|{OVER_ALLOWANCE}|{SPENT_QUOTA}|{NO_MODEL}|{NEEDS_RESPONSES}"
        )

    @property
    def is_misdirected(self) -> bool:
        return self.status in (404, 405) or 300 <= (self.status or 0) < 400

    @property
    def asks_too_long(self) -> bool:
        return (self.wait or 0) > LONGEST_WAIT

    @property
    def patience(self) -> str:
        """The cure for a server that has too much to do."""
        return f"Wait {ceil(self.wait)} s and try again." if self.wait else "Wait a little and try again."

    def delay(self, attempt: int) -> float | None:
        """Seconds to wait after the attempt with this number, or None if another would not help."""
        if self.problem == "refused":
            passing = self.status in (408, 409, 429) or (self.status or 0) >= 500 or self.says(GARBLED_CALL)
            if (
                not passing
                or self._is_final
                or self.is_overflow
                or self.says(f"{NO_CREDIT}|{SPENT_QUOTA}|{NO_TOOLS}")
            ):
                return None
        elif self.problem in ("unreadable", "oversized", "unsent") or (
            self.problem != "dropped" and attempt > 1
        ):
            return None
        if self.wait is not None:
            return None if self.asks_too_long else self.wait
        backoff: float = min(FIRST_DELAY * 2 ** min(attempt - 1, 10), LONGEST_BACKOFF)
        return round(backoff * _jitter.uniform(0.75, 1), 2)


_jitter = random.Random()  # The user's own `random` may be seeded, and must not be advanced.


def ended_early() -> Failure:
    return Failure("the stream ended before the model had finished", problem="dropped")


def _inner(error: dict[str, Any]) -> Any:
    """The part of an error that says most."""
    # OpenRouter's own message says only that the model's vendor refused.
    if isinstance(metadata := error.get("metadata"), dict) and (raw := metadata.get("raw")):
        with suppress(ValueError, TypeError, RecursionError):
            return json.loads(raw)
        return raw
    if isinstance(nested := error.get("error"), dict) and nested:
        return nested
    return next((error[key] for key in _CONTENTS if error.get(key)), None)


def _implied_status(label: str) -> int | None:
    if number := re.search(r"\b[45]\d\d\b", label):
        return int(number[0])
    return next((status for kind, status in _STATUS_OF_TYPE.items() if re.search(kind, label.lower())), None)


def _wait_asked_for(headers: Mapping[str, str], text: str) -> float | None:
    """Gemini, and any error inside a stream, can say it only in words."""
    from email.utils import parsedate_to_datetime

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        # A gateway may add the header a second time.
        if number := re.fullmatch(r"(\d{1,15}(\.\d+)?)(,.*)?", value := headers.get(name, "").strip()):
            return float(number[1]) * unit
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(value)
        return max(0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    if advice := _ADVISED_WAIT.search(text):
        return float(advice[1][:15]) * (0.001 if advice[2].lower() == "ms" else 1)
    return None


def _title(page: str) -> str:
    title = re.search(r"<(?:title|h1)\b[^<>]*>([^<]+)", redact(page)[:4000], re.IGNORECASE)
    return f"a web page: {html.unescape(title[1])}" if title else "a web page"


def _one_line(text: str) -> str:
    text = _TOKEN.sub(MASK, redact(text)[:4000])
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", well_formed(text)).split())
