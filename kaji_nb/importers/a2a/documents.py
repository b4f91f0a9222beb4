"""The JSON documents of a capture, whatever lies around them: arrays, lines, SSE fields or HTTP headers."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.formats import limits

WINDOW = 1 << 16
MAX_WRAPPING = 8
MAX_HELD = 10_000
WRAPPERS = ("exchanges", "request", "response", "body", "events", "frames")
"""The keys under which an exchange holds its documents."""

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[\s\ufeff]*")
_DOCUMENT = re.compile(r'\{\s*(["}]|$)|\[\s*([{\]]|$)')
_PRETTY = re.compile(r"[{\[][ \t]*\n")
_EXCHANGE = re.compile(rf'\{{\s*"({"|".join(("exchange", "title", *WRAPPERS))})"')
_DATA = re.compile(r"data:|d(a(ta?)?)?\s*$")
"""The field, or as much of it as a tear has left."""
_BARE_DATA = re.compile(r"data:(?= ?\{\n\s*\")")
_REMARK = re.compile(r"#|//|```|:|(event|id|retry):")
_REQUEST = re.compile(r"(> )?(GET|POST|PUT|PATCH|DELETE) \S+( HTTP/[\d.]+)?\s*$")
_RESPONSE = re.compile(r"(?:< )?HTTP/[\d.]+ (\d{3}.{0,80})")
_HEADER = re.compile(r'[<>*] |[\w-]+: (?!.*"(jsonrpc|taskId)")')
_NEXT_EXCHANGE = re.compile(rf"###|{_REQUEST.pattern}", re.MULTILINE)
_MEMBER = re.compile(r'"\s*:')
_PARSE_ERROR = re.compile(r'(?s).{0,4000}?\nHTTP/[^{]*\{[^{]*\{[^{}]*"code":\s*-32700')

Found = tuple[int, Any]
"""A document, and the line on which it starts."""


def damaged(line: int, reason: str) -> KajiError:
    hint = "Mend that line, or capture the exchange again."
    return KajiError("INVALID_LOG", f"The A2A capture is damaged at line {line}: {reason}", hint=hint)


def loads(text: str) -> Any:
    limits.check_json(text)
    return json.loads(text)


def documents(lines: Iterable[str], warn: Callable[[str], None]) -> Iterator[Found]:
    scanner = _Scanner(iter(lines), warn)
    try:
        yield from scanner.scan()
    except _Torn as torn:
        warn(f"The capture breaks off at line {torn}. What is whole before it was loaded.")


class _Torn(Exception):
    pass


class _Scanner:
    """A window of whole lines slides over the text, so a large array is never in memory at once."""

    def __init__(self, lines: Iterator[str], warn: Callable[[str], None]) -> None:
        self._lines, self._warn = lines, warn
        self._text = ""
        self._at = self._counted = 0
        self._line = 1

    def scan(self) -> Iterator[Found]:
        is_http = has_begun = False
        failure: list[Found] = []  # An HTTP error counts only if it has no body that says more.
        while self._peek():
            if _BARE_DATA.match(self._text, self._at):
                self._at += len("data:")
            elif self._text.startswith("data:", self._at):
                has_begun, failure = True, []
                yield from self._event()
            elif _DOCUMENT.match(self._text, self._at) and not (is_http and self._is_refused_as_no_json()):
                has_begun, failure = True, []
                yield from self._walk(0)
            else:
                number, line = self._number(), self._take_line()
                if (response := _RESPONSE.match(line)) or _REQUEST.match(line):
                    yield from failure
                    failed = response and response[1] >= "400"
                    is_http, failure = True, [(number, {"error": line.lstrip("< ")[:100]})] if failed else []
                    if not response:  # In REST, this line may be all that there is of a request.
                        yield number, {"method": line}
                elif _REMARK.match(line) or (is_http and _HEADER.match(line)):
                    continue
                elif _MEMBER.search(line) or (has_begun and not is_http):
                    raise self._fault(number, "it is not JSON", is_last=not self._peek())
        yield from failure

    def _event(self) -> Iterator[Found]:
        """The data of one server-sent event may take several lines."""
        number, data = self._number(), [self._take_line()[5:]]
        if data[0].strip() in ("", "[DONE]", "ping"):
            return
        with suppress(ValueError, RecursionError):
            yield number, loads(data[0])
            return
        while self._peek() and self._number() == number + len(data) and _DATA.match(self._text, self._at):
            data.append(self._take_line()[5:])
        try:
            yield number, loads("\n".join(data))
        except (ValueError, RecursionError) as error:
            is_one_event = len(data) == 1 or data[0].strip() == "{"
            if is_one_event and self._peek() and _NEXT_EXCHANGE.match(self._text, self._at):
                self._warn(f"A stream breaks off at line {number}. What is whole was loaded.")
                return
            raise self._fault(number, _reason(error), is_one_event and not self._peek()) from None

    def _walk(self, depth: int) -> Iterator[Found]:
        """Arrays and exchanges are entered, so that a torn one still gives its whole documents."""
        if self._peek() == "[" and depth <= MAX_WRAPPING:
            for _ in self._items("]"):
                yield from self._walk(depth + 1)
        elif depth <= MAX_WRAPPING and _EXCHANGE.match(self._text, self._at):
            yield from self._exchange(depth + 1)
        else:
            yield self._number(), self._decode()

    def _exchange(self, depth: int) -> Iterator[Found]:
        """With sorted keys the request stands behind its responses, so they wait for it."""
        held: list[Found] = []
        try:
            for _ in self._items("}"):
                key = self._decode()
                self._expect(":")
                if key not in WRAPPERS:
                    self._decode()
                    continue
                for found in self._walk(depth):
                    if key == "request":
                        yield found
                    else:
                        held.append(found)
                    if len(held) == MAX_HELD:
                        yield from held
                        held.clear()
        except _Torn:
            yield from held
            raise
        yield from held

    def _items(self, closing: str) -> Iterator[None]:
        """Stops ahead of each item of an array or object, for the caller to read it."""
        self._at += 1
        while self._peek() != closing:
            yield
            if self._peek() != closing:
                self._expect(",")
        self._at += 1

    def _decode(self) -> Any:
        self._peek()
        while True:
            if len(self._text) > 2 * WINDOW:
                limits.check_json(self._text, self._at)
            try:
                value, self._at = _DECODER.raw_decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                # No token spans lines, so a document that is only longer than the window fails at its end.
                if _SPACE.fullmatch(self._text, error.pos) and self._extend():
                    continue
                end = min(error.pos, len(self._text.rstrip()))
                self._at = end if _PRETTY.match(self._text, self._at) else min(end, self._line_end())
                raise self._fault_here(_reason(error)) from None
            except (ValueError, RecursionError) as error:
                raise damaged(self._number(), _reason(error)) from None

    def _expect(self, mark: str) -> None:
        if self._peek() != mark:
            raise self._fault_here(f"a {mark!r} is missing")
        self._at += 1

    def _is_refused_as_no_json(self) -> bool:
        """A transcript may show a broken request on purpose. It is passed over."""
        if not (refused := _PARSE_ERROR.match(self._text, self._at)) or refused[0].count("\nHTTP/") > 1:
            return False
        self._at = self._text.index("\nHTTP/", self._at) + 1
        return True

    def _fault_here(self, reason: str) -> Exception:
        number = self._number() - (self._at >= len(self._text))
        rest = self._take_line().rstrip("\0")  # A whole array may stand on one line.
        return self._fault(number, reason, is_last=len(rest) < 80 and not self._peek())

    @staticmethod
    def _fault(line: int, reason: str, is_last: bool) -> Exception:
        return _Torn(line) if is_last else damaged(line, reason)

    def _peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if len(self._text) - self._at >= WINDOW // 8 or not self._extend():
                return self._text[self._at : self._at + 1]

    def _take_line(self) -> str:
        start, self._at = self._at, self._line_end()
        return self._text[start : self._at]

    def _line_end(self) -> int:
        return max(self._text.find("\n", self._at), self._at)

    def _number(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _extend(self) -> bool:
        """At least double what lies ahead, so that decoding a long document again stays linear."""
        wanted, more = max(WINDOW, len(self._text) - self._at), []
        for line in self._lines:
            more.append(line.rstrip("\r\n") + "\n")
            if (wanted := wanted - len(line) - 1) <= 0:
                break
        if more:
            self._number()
            self._text = limits.joined([self._text[self._at :], *more])
            self._at = self._counted = 0
        return bool(more)


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it nests too deeply"
    return f"it is not JSON ({str(getattr(error, 'msg', error)).removesuffix(' at')[:80]})"
