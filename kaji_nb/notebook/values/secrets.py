"""What looks like a secret, by its name or by its form. Every pattern here takes linear time."""

import html
import re
from functools import lru_cache, partial
from itertools import pairwise

from kaji_nb.core.keys import MASK, redact

MAX_KNOWN = 500

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase|code)|(\b|client|app|api)(secret|credential|cred)s?\b|\bconn(ection)? ?str(ing)?\b"
    r"|(api|access|private|secret|auth|account|app|licen[cs]e|signing|encryption|master|service|subscription"
    r"|ssh|aws|azure|open ?ai|anthropic|gemini|google|stripe) ?keys?\b"
    r"|(api|access|auth|refresh|bearer) ?tokens?\b"
    r"|\b(token|pwd?|auth|authorization|bearer|cookie|dsn)( (prod|dev|test|old|new|str|value))?$"
    r"|\b(db|user|admin|root|smtp|mail|ftp|sql|pg|my) ?(pass|pwd?)$|\b(github|gh|gitlab) pat$"
)
# These are about a secret, or about a language model's tokens.
_HARMLESS_NAME = re.compile(
    r" (file|path|dir|name|len|length|count|col|column|field|prompt|type)$"
    r"|\b(bos|eos|pad|unk|sep|cls|mask|per|max) token$"
)
_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,9}-----(?s:.*?)(?:-----END [A-Z ]{1,40}-----|\Z)"
    r"|(?<![A-Za-z0-9_-])(?:"
    r"(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xai-|gsk_|pypi-Ag|AIza|ya29\.)"
    r"[\w-]{16,}|(?:hf_|npm_|dapi)[A-Za-z0-9]{30,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)"
    r"|(?<=[Bb]earer )(?=[A-Za-z]{0,40}[\d_-])[\w.~+/=-]{8,}"
    r"|(?<=hooks\.slack\.com/services/)[\w/]+"
)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)(?!\{\w+\}@)[^\s/'\"]{1,200}(?=@)")
_LONG_WORD = re.compile(r"[A-Za-z0-9+/_-]{32,}={0,2}")
_QUOTED = r"""(?P<quote>\"{3}|'{3}|["'])(?P<text>(?:\\.|(?!(?P=quote))[^\\]){0,2000}+)(?P=quote)"""
_LITERAL = re.compile(_QUOTED + r"(?P<key>\s*:)?")
_NAMED = re.compile(
    r"(?<![\w-])(?P<lead>%(?:set_)?env +|--)?(?P<name>[\w-]{2,80}+)"
    r"""(?P<sign>["']?\]?(?: ?: ?(?:str|bytes))?[ \t]{0,40}+(?:=(?!=)|:)[ \t]{0,40}"""
    r"""|["'], ?(?=["'])|(?(lead) +|(?!)))"""
)
_VALUE = re.compile(
    rf"[bfru]{{0,2}}{_QUOTED}|(?P<group>[\w.]{{0,80}}+[(\[{{][^)\]}}]{{0,1000}})|(?P<bare>[^\s;&,'\")]{{1,500}})"
)
_NO_VALUE = re.compile(r"None|True|False|null|true|false|str|bytes|\{\w+\}|\$\w+|\.\.\.|\[redacted\]?|")


@lru_cache(maxsize=8192)
def secret_name(name: str) -> bool:
    words = " ".join(_WORD.findall(name[:200])).lower()
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def secret_pair(name: str, value: str) -> bool:
    """A `key` is mostly a column's or a dict's, so there the value decides."""
    if secret_name(name):
        return True
    return name[-3:].lower() == "key" and bool(re.fullmatch(r"(?=.*\d)[A-Za-z0-9+/=-]{16,500}", value))


def is_category(column: str, value: str) -> bool:
    """A column of such a name more often holds words of a text, kinds of biscuit or `Logged In`."""
    return column.lower() in ("token", "cookie", "auth", "bearer") and all(len(w) < 16 for w in value.split())


class Secrets:
    """Masks what looks like a secret, and each secret that it has learnt wherever that turns up again."""

    def __init__(self) -> None:
        self._known: list[str] = []

    def learn(self, name: str, value: str) -> None:
        # A `token` may be a word of a text, and `pwd` a folder. Masking those everywhere would do harm.
        ordinary = name == "token" and value.isalpha() and len(value) < 12
        folder = name.lower() == "pwd" and value.startswith("/")
        if 4 <= len(value) <= 5_000 and not (ordinary or folder or _NO_VALUE.fullmatch(value)):
            for form in {value, repr(value)[1:-1], html.escape(value, quote=False)}:
                if len(self._known) < MAX_KNOWN and form not in self._known:
                    self._known.append(form)
            self._known.sort(key=len, reverse=True)

    def learn_by_form(self, text: str, *, is_variable: bool) -> None:
        """Only the start of `text` is looked at. Random strings in a container are more likely ids."""
        if key := _KEY.match(text, len("Bearer ") if text.startswith("Bearer ") else 0):
            self.learn("", key[0])
        elif url := _URL_PASSWORD.search(text, 0, 500):
            self.learn("", url[0].removeprefix(url[1]))
        elif is_variable and _LONG_WORD.fullmatch(text) and _is_random(text):
            self.learn("", text)

    def knows(self, text: str) -> bool:
        return text in self._known or redact(text) == MASK or bool(_KEY.fullmatch(text))

    def mask(self, text: str, *, code: bool = False) -> str:
        """In `code`, the right side of `password = pw` is a name, and stays."""
        text = _KEY.sub(MASK, redact(text))
        text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
        text = _LONG_WORD.sub(lambda word: MASK if _is_random(word[0]) else word[0], text)
        return self.mask_known(self._mask_named(text, code))

    def mask_known(self, text: str) -> str:
        """For results, where a guess from the text alone would hide data that was asked for."""
        for secret in self._known:
            if secret in text:
                edge = r"\b" if secret.isalpha() or (len(secret) < 8 and secret.isalnum()) else ""
                text = re.sub(edge + re.escape(secret) + edge, MASK, text)
        return text

    def _mask_named(self, text: str, code: bool) -> str:
        pieces, done = list[str](), 0
        for named in _NAMED.finditer(text):
            name = named["name"]
            if named.start() < done or not (secret_name(name) or name[-3:].lower() == "key"):
                continue
            value = _VALUE.match(text, named.end())
            if not value or not secret_pair(name, value["text"] or value["bare"] or ""):
                continue
            part = "text" if value["quote"] else "group" if value["group"] else "bare"
            if _NO_VALUE.fullmatch(value[part]) or not _is_value(named, value, code):
                continue
            if part == "group":
                masked = _LITERAL.sub(partial(_mask_literal, called=value[part][0].isalpha()), value[part])
            else:
                masked = MASK
                if part == "text" or not value[part].isalpha():
                    self.learn(name, value[part])
            pieces += text[done : value.start(part)], masked
            done = value.end(part)
        return "".join([*pieces, text[done:]])


def _is_value(named: re.Match[str], value: re.Match[str], code: bool) -> bool:
    """Whether what follows a secret's name is the secret."""
    if "," in named["sign"]:  # As in getenv("API_KEY", "…"), but not in a list of columns.
        return named["name"].isupper() and not (value["text"] or "").replace("_", "").isupper()
    if not value["bare"] or named["lead"] or not re.fullmatch(r"[A-Za-z_][\w.]*:?", value["bare"]):
        return True
    before = named.string[max(named.start() - 200, 0) : named.start()].rpartition("\n")[2]
    if re.search(r"""[;?&"']$|^\s*[!#]|^export """, before):  # In a string, a comment or a command.
        return True
    argument = named["sign"] == "=" and value.string.startswith((",", ")"), value.end())
    return not code and not argument and (named["name"].lower() != "token" or not value["bare"].isalpha())


def _mask_literal(literal: re.Match[str], called: bool) -> str:
    """A dict's keys stay, and so does the name in `os.environ["API_KEY"]`."""
    if literal["key"] or (called and re.fullmatch(r"[A-Z_]+", literal["text"])):
        return literal[0]
    return literal["quote"] + MASK + literal["quote"]


def _is_random(word: str) -> bool:
    """Generated keys hop between capitals, small letters and digits. Names and hex digests do not."""
    if word.isalpha():
        return False
    kinds = [c.isupper() + 2 * c.isdigit() for c in word[:200] if c.isalnum()]
    return len(set(kinds)) == 3 and sum(a != b for a, b in pairwise(kinds)) > 0.42 * len(kinds)
