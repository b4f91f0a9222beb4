"""Answers of a given type: what the model is asked for, and how its text becomes the value."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from pydantic import (
    PydanticInvalidForJsonSchema,
    PydanticSchemaGenerationError,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
)

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import well_formed
from kaji_nb.events.extensions import AnswerRefused, ContextAttached
from kaji_nb.events.turn import Turn
from kaji_nb.runtime.sessions import TurnScope

REPAIRS = 2
"""How often the model may correct an answer that does not fit."""

_FENCED = re.compile(r"```[\w-]*[ \t\r]*\n(.*?)```", re.DOTALL)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_OPENER = re.compile(r"[\[{]")
_BEGINS_AS_JSON = re.compile(r'[\[{]\s*["\[{]|\[\s*[-\d.]+\s*,')
_MATHS = re.compile(r"\$[^\s$][^$]*+(?<!\s)\$")
_ENDS_LINE = re.compile(r"[ \t\r.!`*]*(\n|$)")
# TeX commands that JSON reads as a control character and letters. Nobody means the first kind that way.
_SURELY_TEX = re.compile(
    r"\\(?:[bfr][a-z]|(?:t(?:ext(?:bf|it|rm|tt|sf|style)|heta|imes|ilde|frac|riangle|herefore)|n(?:abla|eq|otin|[lg]eq))(?![a-z])"
    r"|t(?:ext|anh?)[{(])"
)
_MAYBE_TEX = re.compile(r"\\(?:t(?:au|anh?|op?|ext)|n(?:[eiu]|eg|ot))(?![a-z])")
_WRAPPER = "value"
_BEHIND = "Give your final answer as one JSON object, and nothing else. Its JSON Schema: {}"
_AHEAD = (
    "<answer_schema>{}</answer_schema>\n"
    "Your final answer to what follows must be one JSON object that fits this schema, and nothing else."
)


class Misfit(ValueError):
    """The text is not of the type. The message says where, for the model and the user alike."""


class AnswerType:
    """A Python type as a schema to ask for, and as a reader of the model's text."""

    def __init__(self, type: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(type)
            # A default may be infinite, which JSON cannot say.
            schema = json.loads(json.dumps(self._adapter.json_schema()), parse_constant=str)
        except (PydanticUserError, TypeError, NameError, SyntaxError) as error:
            is_unknown = isinstance(error, PydanticSchemaGenerationError | PydanticInvalidForJsonSchema)
            cause = "JSON has no form for it" if is_unknown else str(error).partition("\n")[0]
            raise usage(
                f"An answer cannot be of the type {type!r:.100}: {cause:.200}",
                "Use a type such as list[int] or a dataclass. For a table, ask for `list[Row]`, "
                "where `Row` is a dataclass, and pass the value to `pd.DataFrame`.",
            ) from None
        # Vendors take only an object with named fields at the top.
        if root := schema.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/")):
            schema = {**root, "$defs": schema["$defs"]}  # A recursive type.
        self.is_wrapped = "properties" not in schema
        self._choices = _choices(schema, schema.get("$defs", {}))
        if self.is_wrapped:
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {_WRAPPER: schema}, "required": [_WRAPPER], **shared}
        self.schema = schema
        self.schema_text = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))

    def instructions(self, is_small: bool, has_tools: bool) -> list[ContextAttached]:
        """A small model copies a schema that ends its prompt, and calls no tool once it has seen one.

        So with tools, it first hears of the schema when its answer is refused.
        """
        if is_small and has_tools:
            return []
        text = (_AHEAD if is_small else _BEHIND).format(self.schema_text)
        return [ContextAttached(text=text, summary="the answer's type", trailing=not is_small)]

    def parse(self, text: str) -> Any:
        """Validators of the user's own may raise anything, and that is passed on."""
        first: ValidationError | None = None
        for candidate in self._candidates(text.strip()):
            try:
                return self._adapter.validate_json(candidate)
            except ValidationError as error:
                first = first or error
        assert first
        problems = first.errors(include_url=False)
        lines = [f"{'.'.join(map(str, p['loc'])) or 'the answer'}: {p['msg']}" for p in problems[:10]]
        more = [f"and {len(problems) - 10:,} more"] if len(problems) > 10 else []
        raise Misfit("; ".join(lines + more))

    def _candidates(self, text: str) -> Iterator[str]:
        """The JSON that the model meant, though it may have fenced it, or put words around it."""
        for piece in map(_as_meant, chain([text], reversed(_FENCED.findall(text)), _set_apart(text))):
            with suppress(ValueError, RecursionError):
                value = json.loads(piece)
                break
        else:
            # A label such as `spam` often comes bare.
            is_bare = self.is_wrapped and text and text[0] not in "[{`" and f'"{_WRAPPER}"' not in text
            yield json.dumps(text) if is_bare else text
            yield from self._choice(text)
            return
        if self.is_wrapped and isinstance(value, dict) and list(value) == [_WRAPPER]:
            yield re.sub(r'^\s*\{\s*"[^"]*"\s*:|\}\s*$', "", piece)  # As text, so that no digit is lost.
            yield from self._choice(str(value[_WRAPPER]))
            return
        yield piece
        if self.is_wrapped and not isinstance(value, dict):  # `42` may be the string that was asked for.
            yield json.dumps(text)
            yield from self._choice(text)

    def _choice(self, text: str) -> Iterator[str]:
        """The one label that `text` is, but for its case, its marks and a full stop."""
        meant = [choice for choice in self._choices if _bare(str(choice)) == _bare(text)]
        if len(meant) == 1:
            yield json.dumps(meant[0])


def _set_apart(text: str) -> Iterator[str]:
    """The JSON that stands by itself among prose, the last first. `[1]` inside a sentence does not."""
    found, position = [], 0
    for _ in range(200):
        if not (opener := _OPENER.search(text, position)):
            break
        start = opener.start()
        lead = text[text.rfind("\n", 0, start) + 1 : start].rstrip(" \t`*")
        try:
            position = json.JSONDecoder(strict=False).raw_decode(text, start)[1]
        except (ValueError, RecursionError):
            if _BEGINS_AS_JSON.match(text, start):  # It is broken, so no part of it counts.
                return
            position = start + 1
            continue
        piece = text[start:position]
        has_fields, ends_line = bool(re.search(r'\{\s*"', piece)), bool(_ENDS_LINE.match(text, position))
        if (has_fields and (ends_line or not lead)) or (ends_line and lead[-1:] in ("", ":")):
            found.append((has_fields, start, piece))
    yield from (piece for *_, piece in sorted(found, reverse=True))


def _as_meant(text: str) -> str:
    """JSON in whose strings a raw line break is a line break, and a TeX command keeps its backslash."""

    def mend(string: re.Match[str]) -> str:
        body = string[0]
        pieces = body.split("\\\\")  # What the model did escape is left alone.
        is_tex = any(map(_SURELY_TEX.search, pieces)) or (len(pieces) == 1 and _MATHS.search(body))
        for pattern in (_SURELY_TEX, _MAYBE_TEX) if is_tex else ():
            pieces = "\\\\".join(pattern.sub(r"\\\g<0>", piece) for piece in pieces).split("\\\\")
        return re.sub(r"[\x00-\x1f]", lambda raw: f"\\u{ord(raw[0]):04x}", "\\\\".join(pieces))

    return _STRING.sub(mend, text)


def _choices(schema: dict[str, Any], definitions: dict[str, Any]) -> list[object]:
    """The labels of a `Literal`, an enum or a bool, also where it is optional."""
    choices: list[object] = []
    for option in schema.get("anyOf", [schema]):
        option = definitions.get(option.get("$ref", "").removeprefix("#/$defs/"), option)
        choices += [True, False] if option.get("type") == "boolean" else option.get("enum", [])
    return choices


def _bare(label: str) -> str:
    return label.strip(" \r\n`*_'\"“”.").casefold()


def accept(scope: TurnScope, answer: AnswerType, may_repair: bool) -> bool:
    """Make the turn's last message its value, or tell the model why it cannot be."""
    turn = scope.turn
    try:
        turn._typed = (answer.parse(latest_text(turn)),)
    except Misfit as misfit:
        if not may_repair:
            hint = "Loosen the type, say more in the prompt, or use a stronger model."
            raise KajiError(
                "INVALID_ANSWER", f"The answer does not fit its type: {misfit}", hint=hint
            ) from None
        feedback = f"That does not fit the schema: {misfit}. Give the answer again, as one JSON object."
        scope.emit(AnswerRefused(feedback=well_formed(feedback), metadata={"schema": answer.schema_text}))
        return False
    return True


def latest_text(turn: Turn) -> str:
    return answer if isinstance(answer := turn._answer, str) else json.dumps(answer)
