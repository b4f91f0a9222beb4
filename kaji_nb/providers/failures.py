"""What went wrong with a request: whether to try again, and what to tell the user."""

from __future__ import annotations

import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from kaji_nb.events.canonical import well_formed
from kaji_nb.events.secrets import MASK, redact
from kaji_nb.runtime.provider import ErrorKind, ProviderError

if TYPE_CHECKING:
    from kaji_nb.providers.exchange import Model

FIRST_DELAY = 0.5
LONGEST_BACKOFF = 8
LONGEST_WAIT = 120
MAKE_ROOM = (
    "Send less in one turn, choose a model with a longer context, "
    "or drop the earlier turns with %kaji_reset (in Python, `agent.forget()`)."
)

Problem = Literal["refused", "unreachable", "silent", "dropped", "unreadable", "unsent"]
_KINDS: dict[Problem, ErrorKind] = {"refused": "api", "unreadable": "api", "unsent": "config"}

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
_OVERFLOW = (
    r"context.(length|window|size|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|request_too_large"
    r"|maximum (number of tokens|model length|prompt length)|exceeded model token limit"
)
_NO_CREDIT = r"insufficient.(quota|balance|credits)|credit balance"
_NO_TOOLS = r"(tools?|function).{0,60}(not |un)supported|support (tool|function)|tool.choice|tools param"
_NO_MODEL = r"model.{0,80}(not.found|not exist|unknown|invalid)|(unknown|invalid|no such|not a valid) model"
_FLAGGED = r"flagged|moderat|content"
# A client may fetch a token that we never see, as Azure's does.
_TOKEN = re.compile(r"\beyJ[\w-]{8,}(\.[\w-]*)*|(?<=Bearer )[\w.~+/=-]{16,}")


class _Diagnosis(NamedTuple):
    cause: str
    cure: str
    lasting: bool = False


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
        self.text = _one_line(text)
        self.problem = problem
        self.status = status
        self.wording = f"{label} {self.text}"
        self.wait = _retry_after(headers or {})
        self._is_final = (headers or {}).get("x-should-retry") == "false"
        super().__init__(self.text)

    @classmethod
    def from_body(
        cls, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> Failure:
        """Servers nest and name the parts of an error in many ways."""
        labels: list[str] = []
        while isinstance(body, dict | list) and body:
            if isinstance(body, list):
                body = body[0]
                continue
            labels += [str(body[key]) for key in ("code", "type", "status", "param", "loc") if body.get(key)]
            inner = next((body[key] for key in ("error", "message", "detail", "msg") if body.get(key)), None)
            if inner is None:
                break
            body = inner
        label = " ".join(labels)
        return cls(str(body or ""), status=status or _implied_status(label), label=label, headers=headers)

    @property
    def may_be_quirk(self) -> bool:
        """llama.cpp and Ollama answer 500 to what a model cannot take."""
        refusing = self.status in (400, 404, 413, 415, 422, 500, 501)
        return refusing and not self._says(_OVERFLOW) and not self._says(_NO_MODEL)

    @property
    def is_misdirected(self) -> bool:
        return self.status in (404, 405) or 300 <= (self.status or 0) < 400

    @property
    def asks_too_long(self) -> bool:
        return (self.wait or 0) > LONGEST_WAIT

    @property
    def patience(self) -> str:
        """The cure for a server that has too much to do."""
        return f"Wait {self.wait:.0f} s and try again." if self.wait else "Wait a little and try again."

    def delay(self, attempt: int) -> float | None:
        """Seconds to wait after the attempt with this number, or None if another would not help."""
        if self.problem == "refused":
            passing = self.status in (408, 409, 429) or (self.status or 0) >= 500
            if not passing or self._is_final or self._says(f"{_NO_CREDIT}|{_OVERFLOW}|{_NO_TOOLS}"):
                return None
        elif self.problem in ("unreadable", "unsent") or (self.problem != "dropped" and attempt > 1):
            return None
        if self.wait is not None:
            return None if self.asks_too_long else self.wait
        backoff: float = min(FIRST_DELAY * 2 ** min(attempt - 1, 10), LONGEST_BACKOFF)
        return round(backoff * _jitter.uniform(0.75, 1), 2)

    def explain(self, model: Model) -> ProviderError:
        kind = _KINDS.get(self.problem, "network")
        if self.status in (401, 403, 429):
            kind = "rate_limit" if self.status == 429 else "auth"
        cause, cure, lasting = self._diagnose(model)
        detail = ": ".join(filter(None, [str(self.status or ""), _shorten(self.text)]))
        return ProviderError(
            kind,
            f"{cause} ({detail})" if detail else cause,
            service=model.vendor.service,
            action="stream" if model.settings.stream else "request",
            status=self.status,
            hint=cure,
            overflow=cure == MAKE_ROOM,
            wait=self.wait or 0,
            lasting=lasting or self.asks_too_long,
        )

    def _diagnose(self, model: Model) -> _Diagnosis:
        host, url = model.endpoint.host, model.endpoint.url_source
        match self.problem:
            case "unreachable":
                cure = f"Check the network, that the server runs, and {url}."
                return _Diagnosis(f"Cannot reach {host}", cure, lasting=True)
            case "unsent":
                cure = "Check the client, and any proxy variables."
                return _Diagnosis(f"The request to {host} could not be sent", cure, lasting=True)
            case "silent":
                return _Diagnosis(f"{host} went silent", "Try again, or raise the setting `read_timeout`.")
            case "dropped":
                return _Diagnosis(f"The answer from {host} broke off", "Try again.")
            case "unreadable":
                return _Diagnosis(f"{host} sent something that is no answer to {model.spec}", f"Check {url}.")
        return self._diagnose_refusal(model)

    def _diagnose_refusal(self, model: Model) -> _Diagnosis:
        host, url, key = model.endpoint.host, model.endpoint.url_source, model.endpoint.key_source
        status, name = self.status or 0, model.name
        if status in (401, 403) or (status == 400 and self._says("api.key")):
            lasting = not (status == 403 and self._says(_FLAGGED))  # A content filter refuses one request.
            if not model.endpoint.key and model.settings.client is None:
                return _Diagnosis(f"{host} wants a key", f"Set {key}.", lasting)
            return _Diagnosis(f"{host} refused the key", f"Check {key}, and that it may use {name}.", lasting)
        if status == 402 or self._says(_NO_CREDIT):
            cure = "Add some, or choose another model."
            return _Diagnosis(f"The account at {host} is out of credit", cure, lasting=True)
        if status == 429:
            return _Diagnosis(f"{host} is limiting requests", self.patience)
        if status == 413 or self._says(_OVERFLOW):
            return _Diagnosis(f"The conversation is too long for {name}", MAKE_ROOM)
        if model.vendor.wire == "chat" and self._says("v1/responses|responses api"):
            return _Diagnosis(f"{name} needs the Responses API", f"Use openai:{name}.", lasting=True)
        if self._says(_NO_TOOLS):
            return _Diagnosis(f"{name} cannot use tools", "Ask with --no-tools, or choose another model.")
        if self._says(_NO_MODEL) or (status == 404 and name in self.text.split()):
            cure = f"Run `ollama pull {name}`." if model.vendor.service == "ollama" else "Check its name."
            return _Diagnosis(f"{host} has no model {name}", cure, lasting=True)
        if self.is_misdirected:
            other = f", or try openai-chat:{name}" if model.vendor.wire == "responses" else ""
            cure = f"Check the model's name and {url}{other}."
            return _Diagnosis(f"{host} does not serve {model.spec} there", cure, lasting=True)
        if status == 400 and self._says(r"\bstream(ing)?\b") and model.settings.stream:
            return _Diagnosis(
                f"{host} will not stream {name}", "Turn the setting `stream` off.", lasting=True
            )
        if 400 <= status < 500:
            cure = "Check the model's settings, or choose another model."
            return _Diagnosis(f"{host} refused the request", cure)
        cure = self.patience if self.asks_too_long else "Try again later, or choose another model."
        return _Diagnosis(f"{host} failed", cure)

    def _says(self, pattern: str) -> bool:
        return re.search(pattern, self.wording, re.IGNORECASE) is not None


_jitter = random.Random()  # The user's own `random` may be seeded, and must not be advanced.


def ended_early() -> Failure:
    return Failure("the stream ended before the model had finished", problem="dropped")


def _implied_status(label: str) -> int | None:
    if number := re.search(r"\b[45]\d\d\b", label):
        return int(number[0])
    return next((status for kind, status in _STATUS_OF_TYPE.items() if re.search(kind, label.lower())), None)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    return None


def _one_line(text: str) -> str:
    text = _TOKEN.sub(MASK, redact(text)[:4000])
    if text.lstrip().startswith("<"):
        title = re.search(r"<title>([^<]*)", text, re.IGNORECASE)
        text = f"a web page: {title[1]}" if title else "a web page"
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", well_formed(text)).split())


def _shorten(text: str) -> str:
    return text.rstrip(".") if len(text) <= 300 else text[:299] + "…"
