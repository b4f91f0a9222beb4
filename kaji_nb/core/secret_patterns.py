"""What looks like a secret: by its name, by its form, or by its place in a command or a call.

Each search starts from a literal and has a bounded reach, so all are quick and take linear time.
"""

import csv
import re
from collections.abc import Iterator
from datetime import date
from functools import lru_cache
from numbers import Integral, Number
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits
from typing import Any, NamedTuple

from kaji_nb.core.keys import is_plain_word

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase|code)|(\b|client|app|api)(secret|credential|cred)s?\b|\bconn(ection)? ?str(ing)?\b"
    r"|(api|access|private|secret|auth|account|app|licen[cs]e|signing|encryption|master|service|subscription"
    r"|ssh|aws|azure|open ?ai|anthropic|gemini|google|stripe) ?keys?\b"
    r"|(api|access|auth|refresh|bearer) ?tokens?\b"
    r"|\b(token|pwd?|auth|authorization|bearer|cookie|dsn)( (prod|dev|test|old|new|str|value))?$"
    r"|\b(db|user|admin|root|smtp|mail|ftp|sql|pg|my|require) ?(pass|pwd?)$|\b(github|gh|gitlab) pat$"
)
# These are about a secret, about a language model's tokens, or about the next page of a listing.
_HARMLESS_NAME = re.compile(
    r" (file|path|dir|name|len|length|count|col|column|field|prompt|type)$"
    r"|\b(bos|eos|pad|unk|sep|cls|mask|per|max|next|first|last|page|sync|continuation) token$"
)
# Under such a name even a plain word is a secret. Under `credential` or `password_strength` it is a label.
_SURE_NAME = re.compile(
    r"(pass(word|wd|phrase|code)?s?|secrets?|keys?|\w ?tokens?|pwd?|pat|dsn|str(ing)?)"
    r"( (for|of) .*| (prod|dev|test|old|new|str|value|hash|pem|admin|root|user|db|plain|text|confirm))*$"
)
_ID_NAME = re.compile(r"\b(ids?|cursor|etag|sha|base|(page|next|sync|continuation) token)$")
_NO_VALUE = re.compile(
    r"(?i)none|true|false|null|nan|yes|no|n/a|required|optional|missing|invalid|incorrect|wrong|expired"
    r"|str|string|bytes|object|int|bool|series|dataframe|ndarray|\{+\w+\}+|\$\{?\w+\}?|%s|-?\d*\.\d+|[.*]*"
    r"|\[redacted(:[\w.-]*)?\]?"
)

_KEY_STARTS = "sk(?:-|_live_|_test_) rk_(?:live|test)_ gh[pousr]_ github_pat_ glpat- xox[abeprs]- xai- gsk_"
_KEYS = [
    *(re.compile(start + r"[\w-]{16,}") for start in (*_KEY_STARTS.split(), "pypi-Ag", "AIza", r"ya29\.")),
    *(re.compile(start + "[A-Za-z0-9]{30,}") for start in ("hf_", "npm_", "dapi")),
    re.compile(r"A[KS]IA[A-Z0-9]{16}\b"),
    re.compile(r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*"),
]
_ANY_KEY = re.compile("|".join(key.pattern for key in _KEYS))
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,9}-----(?s:.*?)(?:-----END [A-Z ]{1,40}-----|\Z)"
)
_ARGUMENT = r"""(?:["'], ?)?["']?((?<=["'])[^"'\n]{1,200}|(?![-{$])[^\s"']{1,200})"""
# Each has the secret as its one group, and is matched against the text in small letters.
_PLACES = [
    re.compile(pattern)
    for pattern in (
        r"://[^\s:/@,'\"]{0,200}+:(?!\d+[/?,])([^\s'\"]{1,200}?)@(?![^\s@/,'\"]{0,200}+@)",
        r"sig(?<=[?&;-]sig)(?:nature)?=([\w%+/=~.-]{8,})",
        r"bearer (?=[a-z]{0,40}[\d_-])([\w.~+/=-]{8,})",
        r"hooks\.slack\.com/services/([\w/]+)",
        r"""curl\b[^\n]{0,500}?[ "'](?:-u|--user|--proxy-user)["',= ]{0,4}+[^\s:"']{0,99}:""" + _ARGUMENT,
        r"""mysql\w{0,9}\b[^\n]{0,500}?[ "']-p(?!\d+\b|["'],)""" + _ARGUMENT,
        r"""sshpass["', ]{1,4}-p ?""" + _ARGUMENT,
        r"""redis-cli\b[^\n]{0,500}?[ "']-a ?""" + _ARGUMENT,
        r"""mongo(?:sh|dump|export|import|restore)?["' ][^\n]{0,500}?(?<=[ "'])-p ?(?!\d+\b)""" + _ARGUMENT,
        r"""sqlcmd\b[^\n]{0,500}?[ "']-p ?""" + _ARGUMENT,
        r"""login(?: \S+\s+password +|["' ][^\n]{0,200}?(?<=[ "'])-p[ "])(?:, ?")?([^\s"']{1,200})""",
        r"""sqlplus (?:-\w+ )*["']?\w+/([^\s@"']{1,200})""",
    )
]
_ORACLE_ADDRESS = re.compile(r"@[\w.-]{1,200}+:\d+[/:]\w")
_ORACLE_LOGIN = re.compile(r"(?<![\w/.:-])\w+/([^\s/@'\"]+)@")
_CALLS = [
    re.compile(name + r"""\(((?:"[^"\n]{0,500}"|'[^'\n]{0,500}'|\([^()]{0,200}\)|[^()"']){0,500}+)""")
    for name in ("log_?[io]n", "sign_?in", "auth(?:enticate)?", r"connect(?<!_connect)(?:ion)?")
]
_QUOTED = r"""(?P<quote>\"{3}|'{3}|\\?["'])(?P<text>(?:(?!(?P=quote))(?:\\.|[^\\])){0,2000}+)(?P=quote)"""
_LITERAL = re.compile(_QUOTED + r"(?P<key>\s*:)?")
_SIGN = (
    r"""[\w-]{0,60}+(\\?["']?\]?(?: ?: ?(?:str|bytes))?[ \t]{0,40}+(?:=>|:=|=(?!=)|:)[ \t]{0,40}"""
    r"""|["'], ?(?=["'])|>"""
)
_NAME_PARTS = "pass pw secret cred token auth(?!or[^i]) bearer cookie dsn conn pat(?![a-z])"
_KEY_PART = r"key(?:(?<=[\w-]key)|(?=\W{1,9}[a-z0-9+/=-]{16}))"  # Alone, it needs a long value.
_NAMED = [re.compile(f"{part}{_SIGN})") for part in (*_NAME_PARTS.split(), _KEY_PART)] + [
    re.compile(rf"{lead}[\w-]{{2,80}}+( +)(?![-=:])") for lead in ("--", "env(?<=[%_]env) +")
]
_VALUE = re.compile(
    rf"[bfru]{{0,2}}{_QUOTED}|(?P<group>[\w.]{{0,80}}+[(\[{{][^)\]}}]{{0,1000}})"
    r"|(?P<bare>[^\s;&,'\")<]{1,500})"
)
_BEFORE_SETTING = re.compile(
    r"(?i)(\S+:\d*:|\s*\d+[:\t])?[\s#;>+-]*((export|setx?|env|%env|%set_env) +|\$env:)?([\w.-]*[./])?"
)
_REST_OF_LINE = re.compile(r"[|>][+-]?\r?\n([ \t]+)\S.*(?:\n\1.*)*|[^\r\n]{0,500}")
_NAME_CHARACTERS = ascii_letters + digits + "_-"
_CLASSES = bytes.maketrans(
    (ascii_uppercase + ascii_lowercase + digits + "+/-").encode(), b"A" * 26 + b"a" * 26 + b"0" * 10 + b"___"
)
_IN_WORD = bytes(ord("w" if byte in b"Aa0_" else "\n" if byte == 10 else " ") for byte in range(256))
_LONG_WORD = re.compile(b"w" * 32 + rb"(?:w{44}(?:\nw{76})++|w*)")  # The lines of Base64 count as one.


class Finding(NamedTuple):
    """Where a secret stands in a text, and under what name."""

    start: int
    end: int
    name: str = ""


@lru_cache(maxsize=8192)
def _words(name: str) -> str:
    return " ".join(_WORD.findall(name[:200])).lower()


@lru_cache(maxsize=8192)
def secret_name(name: str) -> bool:
    """Whether a secret may have this name. `secret_pair` decides."""
    return bool(_SECRET_NAME.search(words := _words(name))) and not _HARMLESS_NAME.search(words)


def secret_pair(name: str, value: Any) -> bool:
    """A name alone hides no measurement and no ordinary label."""
    kind = type(value)
    if not secret_name(name):  # A `key` is mostly a column's or a dict's.
        return name[-3:].lower() == "key" and kind is str and _could_be_key(value)
    if issubclass(kind, str):
        return not _NO_VALUE.fullmatch(value) and bool(
            _SURE_NAME.search(_words(name)) or not _is_label(value)
        )
    if issubclass(kind, Integral):
        return bool(value >= 1_000 and re.search(r"(pass(word|wd|code)|secret|key)$", _words(name)))
    if kind in (list, tuple) and all(issubclass(type(item), Number) for item in value[:10]):
        return False
    return value is not None and not issubclass(kind, Number | date)


def secret_cell(column: object, value: Any) -> bool:
    """A column of these names more often holds the words of a text, or kinds of biscuit."""
    if (
        type(column) is not str
        or not secret_name(column)
        or not issubclass(type(value), str | bytes | Integral)
    ):
        return False
    is_category = column.lower() in ("token", "cookie", "auth", "bearer") and len(str(value)) < 16
    return not is_category and secret_pair(column, value)


def is_key(text: str) -> bool:
    """It starts as the key of a well-known service does."""
    text = text.removeprefix("Bearer ")
    return text.startswith("-----BEGIN") or bool(_ANY_KEY.match(text))


def is_id(name: str, value: str) -> bool:
    """It is random, yet it opens nothing, and a model must be able to pass it back."""
    is_word = len(value) >= 32 and not value.strip(_NAME_CHARACTERS + "+/=")
    return is_word and bool(_ID_NAME.search(_words(name))) and not is_key(value)


def findings(text: str, code: bool = False) -> Iterator[Finding]:
    """They may overlap. In `code`, the right side of `password = pw` is a name, and no secret."""
    data = text.encode("ascii", "replace")  # One byte for each character, so that places agree.
    small = data.lower().decode()
    yield from _by_form(data.decode(), data)  # Narrow text is searched faster.
    for pattern in _PLACES:
        yield from (Finding(*at.span(1)) for at in pattern.finditer(small) if not _NO_VALUE.fullmatch(at[1]))
    for address in _ORACLE_ADDRESS.finditer(small):
        if login := _ORACLE_LOGIN.search(small, max(address.start() - 200, 0), address.start() + 1):
            yield Finding(*login.span(1))
    for pattern in _CALLS:
        for call in pattern.finditer(small):
            yield from _in_call(text, call)
    code = code and not text.startswith(("%%writefile", "%%file", "%%bash", "%%sh"))
    for pattern in _NAMED:
        for named in pattern.finditer(small):
            yield from _by_name(text, named, code)
    yield from _in_columns(text)


def _by_form(text: str, data: bytes) -> Iterator[Finding]:
    yield from (Finding(*key.span()) for key in _PRIVATE_KEY.finditer(text))
    for key in (key for pattern in _KEYS for key in pattern.finditer(text)):
        if not (key.start() and text[key.start() - 1] in _NAME_CHARACTERS):
            yield Finding(*key.span())
    classes = data.translate(_CLASSES)
    for word in _LONG_WORD.finditer(classes.translate(_IN_WORD)):
        start, end = word.span()
        if classes.find(b"A", start, end) >= 0 and _is_random(classes[start:end]):
            name = text[max(start - 30, 0) : start].rpartition("\n")[2]
            if not _ID_NAME.search(_words(name)):
                yield Finding(start, end + text[end : end + 2].count("="))


def _is_random(kinds: bytes) -> bool:
    """Generated keys hop between capitals, small letters and digits. Names and hex digests do not."""
    kinds = kinds[:200].replace(b"_", b"")
    hops = sum(map(kinds.count, (b"Aa", b"aA", b"A0", b"0A", b"a0", b"0a")))
    return b"a" in kinds and b"0" in kinds and hops > 0.42 * len(kinds)


def _could_be_key(value: str) -> bool:
    has_word = re.search(r"(?:^|[/-])[a-z]*[g-z][a-z]{2,}(?:[/=-]|$)", value[:500])  # As in a path.
    return bool(re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+/=-]{16,500}", value)) and not has_word


def _is_label(value: str) -> bool:
    value = value[:200]
    is_compound = re.search(r"[^\W\d][-_.]\d{3}|\d{3}[-_.][^\W\d]|-[^\W\d]+-", value)  # As in `plum-4417`.
    return len(value) < 6 or (
        not is_compound and all(map(is_plain_word, re.findall(r"[^\s,.:'/&()_-]+", value)))
    )


def _in_call(text: str, call: re.Match[str]) -> Iterator[Finding]:
    """The literals that follow the user or the host. Keyword arguments go by their names."""
    start, end = call.span(1)
    connects = call[0].startswith("connect")
    for literal in _LITERAL.finditer(text, start, end):
        before, value = text[start : literal.start()].rstrip("bru \t\n"), literal["text"]
        if connects and (login := _ORACLE_LOGIN.match(text, *literal.span("text"))):
            yield Finding(*login.span(1))
        is_later = before.endswith(",") and not re.search(r"[(\[{][^)\]}]*$", before)
        is_only = not (connects or before or text[literal.end() : end].strip() or "@" in value)
        if (is_later or (is_only and not is_plain_word(value))) and not _NO_VALUE.fullmatch(value):
            yield Finding(*literal.span("text"))


def _by_name(text: str, named: re.Match[str], code: bool) -> Iterator[Finding]:
    line = text[max(named.start(1) - 250, 0) : named.start(1)].rpartition("\n")[2]
    before, sign = line.rstrip(_NAME_CHARACTERS), named[1]
    name = line[len(before) :]
    if not (secret_name(name) or name[-3:].lower() == "key"):
        return
    if sign == ">":
        value = text[named.end() : named.end() + 500].partition("<")
        if before.endswith("<") and value[2].startswith("/") and secret_pair(name, value[0]):
            yield Finding(named.end(), named.end() + len(value[0]), name)
    elif found := _VALUE.match(text, named.end()):
        yield from _in_value(name, before, sign, found, code)


def _in_value(name: str, before: str, sign: str, value: re.Match[str], code: bool) -> Iterator[Finding]:
    text, start = value.string, value.start()
    open_quotes = [quote for quote in "\"'" if (before + sign).count(quote) % 2]
    if value["quote"]:
        # As in getenv("API_KEY", "…") and ["--password", "…"], but not in a list of columns.
        follows = name.startswith("--") or (name.isupper() and not value["text"].replace("_", "").isupper())
        ends_prompt = value["quote"] in open_quotes and value["text"][:1] in ") ,"
        if ("," not in sign or follows) and not ends_prompt and secret_pair(name, value["text"]):
            yield Finding(*value.span("text"), name)
        return
    rest = _REST_OF_LINE.match(text, start)[0].rstrip()  # type: ignore[index]
    is_setting = bool(_BEFORE_SETTING.fullmatch(before)) and name[:2] != "--" and sign[0] not in "\"'"
    # Python has spaces around its sign, and no word straight after a name.
    is_prose = bool(re.match(r"[^\s(\[{]+ (?!(if|or|and|for|else|in|is|not)\b)\w", rest))
    is_setting &= not code or is_prose or before.strip() != "" or (name.isupper() and sign == "=")
    is_setting &= not (code and before.endswith(".") and not is_prose)
    is_closed = sign != "=" and rest.rstrip(",").endswith(tuple("()[]{}"))
    if value["group"] and (
        not is_setting or is_closed or re.search(r"""["'][^\n]*[)\]}],?$|[(\[{]$""", rest)
    ):
        called = value["group"][0].isalpha()
        for literal in _LITERAL.finditer(text, *value.span()) if secret_name(name) else ():
            # A dict's keys stay, and so do the name in `os.environ["API_KEY"]` and the prompt of `getpass`.
            names = called and (
                re.fullmatch(r"[A-Z_]+|.*: ?", literal["text"]) or secret_name(literal["text"])
            )
            is_label = value["group"][0] == "[" and not secret_pair(name, literal["text"])
            if not (literal["key"] or names or is_label or _NO_VALUE.fullmatch(literal["text"])):
                yield Finding(*literal.span("text"))
        return
    bare = value["bare"] or rest
    bare = bare.rstrip("}]") if sign[0] in "\"'" else bare
    is_name = bool(re.fullmatch(r"[A-Za-z_][\w.]*:?", bare)) and sign.strip() != "" and name[:2] != "--"
    in_text = open_quotes or re.search(r"[;?&]$|^\s*[!#%]|^export ", before)  # A string, comment or command.
    is_argument = sign == "=" and (
        rest == bare + "," or (not is_setting and rest[len(bare) :][:1] in (",", ")"))
    )
    is_attribute = sign.strip() == "=" and (("." in bare and secret_name(bare)) or before.endswith("self."))
    if is_name and not in_text and (is_argument or is_attribute or (code and not is_setting)):
        return
    secret = rest if is_setting and not _NO_VALUE.fullmatch(bare) else bare
    if secret_pair(name, int(secret) if secret.isdecimal() else secret):
        yield Finding(start, start + len(secret), name)


def _in_columns(text: str) -> Iterator[Finding]:
    """In delimited text whose first line names a column of secrets."""
    head = text[:2_000].partition("\n")[0].rstrip()
    delimiter = max(",;\t", key=head.count)
    names = [name.strip('" \ufeff') for name in head.split(delimiter)]
    if len(names) < 2 or not any(map(secret_name, names)) or re.search(r"[=:(']", head):
        return
    for line in re.finditer(r"\n([^\r\n]{1,20000})", text):
        at = line.start(1)
        for name, value in zip(names, next(csv.reader([line[1]], delimiter=delimiter)), strict=False):
            at = max(text.find(spelt := value.replace('"', '""'), at, line.end()), at)
            if secret_cell(name, int(value) if value[:99] == value and value.isdecimal() else value):
                yield Finding(at, at + len(spelt), name)
            at += len(spelt)
