"""Masking: of what looks like a secret, and of each known secret wherever it turns up again."""

import copy
import glob
import html
import os
import re
import time
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from typing import Any, ClassVar, Self, TypeVar

from kaji_nb.core import keys
from kaji_nb.core.keys import MASK, is_plain_word, map_strings
from kaji_nb.core.secret_patterns import Finding, findings, is_id, secret_cell, secret_name, secret_pair

T = TypeVar("T")

MAX_KNOWN = 2_000
ANY_MASK = re.compile(r"\[redacted(?::([\w.-]*))?\]")
"""With the name of its secret, where a replay must fill it in."""

_CODE_FILE = re.compile(r"\w\.(py|pyi|ipynb|r|js|ts|jl)\b", re.IGNORECASE)
_APART = "\n\0\n"


class Secrets:
    """The secrets that have been learnt, and the masking of text with them."""

    in_use: ClassVar[bool] = False
    """This process has met a secret. Until then, the mask in a text is the user's own data."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}
        """Each form of a secret, with the name that finds it again, if it has one."""
        self._words: dict[str, set[str]] = {}
        """Secrets that are plain words, with the names that lead to them."""
        self.variables: set[str] = set()
        """The kernel's names. In a traceback, `password = pw` holds no secret."""
        self._subject = ""
        self._next_search = 0.0
        self._environment: dict[Any, Any] = {}
        """As it was when it was last searched."""

    def about(self, subject: str) -> Self:
        """For the output of some code or call. A plain word is a secret only if that names its holder."""
        view = copy.copy(self)
        view._subject = subject
        return view

    def refresh(self, patient: bool = True) -> Self:
        """Learn those of the environment and the kernel. Unless `patient`, in a tenth of the time at most."""
        self.learn_environment()  # Always, since it is quick while nothing has changed.
        if (start := time.perf_counter()) >= self._next_search or patient:
            for search in keys.searches:
                search(self)
            self._next_search = start + 10 * (time.perf_counter() - start)
        return self

    def learn_environment(self) -> None:
        # Reading `os.environ` decodes every entry. Its raw dict tells at once whether anything is new.
        if (environment := dict(getattr(os.environ, "_data", os.environ))) != self._environment:
            self._search_environment()
            self._environment = environment
        for typed in keys.typed:
            self._known.setdefault(typed, "")

    def _search_environment(self) -> None:
        keys.protect_environment()
        for name in list(os.environ):
            if secret_name(name) or name[-3:].lower() == "key":
                if len(value := os.environ.get(name, "")) >= 8 and secret_pair(name, value):
                    self.learn(name, value.strip())
            elif name.endswith(("URL", "URI")):
                self.learn_by_form(name, os.environ.get(name, ""))

    def learn(self, name: str, value: str) -> None:
        """`name` is a path, such as `config.db.password`."""
        is_folder = name.lower().endswith("pwd") and value.startswith("/")
        if (
            not 4 <= len(value) <= 5_000
            or is_folder
            or ANY_MASK.search(value)
            or len(self._known) > MAX_KNOWN
        ):
            return
        if is_plain_word(value) and value not in keys.typed:
            self._words.setdefault(value, set()).update(filter(None, name.split(".")))
            return
        self._known[value] = self._known.get(value) or re.sub(r"[^\w.-]", "_", name)
        for form in (repr(value)[1:-1], html.escape(value, quote=False)):
            self._known.setdefault(form, "")

    def learn_by_form(self, name: str, text: str) -> None:
        """Only a short text, or the start of a long one, is worth the search."""
        for start, end, _ in _found_in(text[:5_000] if text.startswith("-----") else text[:500]):
            self.learn(name, text[start:end])

    def knows(self, text: str) -> bool:
        is_held = not self._words.get(text, set()) <= os.environ.keys()
        return text in self._known or is_held or text in keys.protected()

    def mask(self, text: str, *, code: bool = False) -> str:
        """In `code`, the right side of `password = pw` is a name, and stays."""
        return _masked(text, self.places(text, code=code))

    def mask_known(self, text: str) -> str:
        """For scripts and drawings, which a guess would break."""
        return _masked(text, self._known_in(text))

    def mask_json(self, value: T) -> T:
        """Its keys name its values, as a table's columns do."""
        if isinstance(value, str):
            return self.mask(value)  # type: ignore[return-value]
        texts: dict[str, None] = {}
        named = self._mask_named("", value, texts, within=False)
        joined = _APART.join(texts)  # One search is far quicker than many.
        if not (places := self.places(joined)):
            return named  # type: ignore[no-any-return]
        if len(parts := _masked(joined, places).split(_APART)) != len(texts):
            parts = list(map(self.mask, texts))
        masked = dict(zip(texts, parts, strict=True))
        return map_strings(lambda text: masked.get(text, text), named)  # type: ignore[no-any-return]

    def places(self, text: str, *, code: bool = False) -> list[Finding]:
        """Where the secrets in `text` stand, in order. It learns them."""
        found = list(findings(text, code or bool(_CODE_FILE.search(self._subject))))
        found = [
            each
            for each in found
            if text[each.start - 2 : each.start] != "= " or text[each.start : each.end] not in self.variables
        ]
        for start, end, name in found[:50]:  # Each costs a search of the whole text.
            if (secret := text[start:end]) not in self._known:
                self.learn(name if is_plain_word(secret) else "", secret)
        return _merged([*found, *self._known_in(text)])

    def name_all(self, value: T) -> T:
        """For what a model wrote, and a replay must run or bind: each mask names its secret."""
        held = {form for form, name in list(self._known.items()) if name}.union(keys.protected())

        return map_strings(lambda text: _masked(text, self._places_of(held, text), named=True), value)

    def fill(self, value: T) -> T:
        """Undo `name_all`. Raises `KeyError` with a name that leads to no secret here, or to several."""

        def secret(mask: re.Match[str]) -> str:
            if mask[1] is None:
                return mask[0]
            found = [form for form, name in self._known.items() if name and name == mask[1]]
            if len(found := found or [word for word, names in self._words.items() if mask[1] in names]) != 1:
                raise KeyError(mask[1])
            return found[0]

        return map_strings(partial(ANY_MASK.sub, secret), value)

    def _known_in(self, text: str) -> list[Finding]:
        subject = set(re.findall(r"\w+", self._subject)) if self._words else set()
        words = [word for word, names in list(self._words.items()) if names & subject]
        return self._places_of({*self._known, *keys.protected(), *words}, text)

    def _places_of(self, secrets: Iterable[str], text: str) -> list[Finding]:
        return _merged(
            Finding(*found.span(), self._known.get(secret, ""))
            for secret in secrets
            if secret in text
            for edge in [r"\b" if is_plain_word(secret) or (len(secret) < 8 and secret.isalnum()) else ""]
            for found in re.finditer(edge + re.escape(secret) + edge, text)
        )

    def _mask_named(self, name: str, value: Any, texts: dict[str, None], within: bool) -> Any:
        """The strings that stay go into `texts`. A host `within` a `credentials` is no secret."""
        if isinstance(value, dict):
            texts.update(dict.fromkeys(value))
            within = within or secret_name(name)
            if isinstance(columns := value.get("columns"), list) and isinstance(value.get("data"), list):
                value = {**value, "data": [_masked_row(columns, row) for row in value["data"]]}
            return {key: self._mask_named(key, item, texts, within) for key, item in value.items()}
        if isinstance(value, list):
            return [self._mask_named(name, item, texts, within) for item in value]
        is_text = isinstance(value, str)
        is_secret = secret_cell(name, value) if is_text and len(value) < 6 else secret_pair(name, value)
        if is_secret or (within and is_text and len(value) >= 8 and secret_pair("credential", value)):
            Secrets.in_use = True
            self.learn("", str(value))
            return MASK
        if is_text and (not is_id(name, value) or self.knows(value)):
            texts[value] = None
        return value


def may_be_masked(text: str) -> bool:
    """Other rules of masking could have made another text of it."""
    return MASK in text or any(map(secret_name, set(re.findall(r"([\w-]{2,80}+)[\"']? ?[=:(]", text))))


def masked_alike(recorded: str, now: str) -> str:
    """`recorded`, with each line of `now` that differs from its own only in what is masked."""
    if MASK not in recorded + now:
        return recorded
    lines, others = recorded.split("\n"), now.split("\n")
    if len(lines) != len(others):  # A private key takes many lines, and its mask one.
        lines = Secrets().mask(recorded).split("\n")
    pairs = zip(lines, others + lines[len(others) :], strict=False)
    return "\n".join(other if _covers(line, other) or _covers(other, line) else line for line, other in pairs)


def _covers(masked: str, line: str) -> bool:
    """A table's columns move with a mask, so spaces do not count."""
    parts = ("".join(part.split()) for part in masked.split(MASK))
    return MASK in masked and fnmatchcase("".join(line.split()), "*".join(map(glob.escape, parts)))


@lru_cache(maxsize=4096)
def _found_in(text: str) -> list[Finding]:
    return list(findings(text))


def _masked_row(columns: list[Any], row: Any) -> Any:
    if not isinstance(row, list) or len(row) != len(columns):
        return row
    return [MASK if secret_cell(column, cell) else cell for column, cell in zip(columns, row, strict=True)]


def _merged(found: Iterable[Finding]) -> list[Finding]:
    merged: list[Finding] = []
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if not merged or each.start >= merged[-1].end:
            merged.append(each)
        elif each.end > merged[-1].end:
            merged[-1] = Finding(merged[-1].start, each.end)
    return merged


def _masked(text: str, places: list[Finding], named: bool = False) -> str:
    pieces, done = list[str](), 0
    for start, end, name in places:
        Secrets.in_use = True
        pieces += text[done:start], f"[redacted:{name}]" if named else MASK
        done = end
    return "".join([*pieces, text[done:]])
