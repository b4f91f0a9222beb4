"""Thinking in Chat Completions, which has no field for it: each server has its own, and wants that back."""

from typing import Any

from kaji_nb.providers.wire.parts import Json

_PLAIN_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")


class Thinking:
    def __init__(self) -> None:
        self._field = ""
        self._details: list[Json] = []
        self._blocks: list[Json] = []
        self._extra: Any = None

    def read(self, delta: Json) -> str:
        """The words to show. A delta may hold the same ones in several fields."""
        words = ""
        for name in _PLAIN_FIELDS:
            if (value := delta.get(name)) and isinstance(value, str):
                self._field, words = name, value
                break
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
            if not self._field:
                words += detail.get("text") or detail.get("summary") or ""
        for block in delta.get("thinking_blocks") or ():
            self._add_block(block)
        self._extra = delta.get("extra_content") or self._extra
        return words

    def fields(self, words: str) -> Json:
        """What goes back in the assistant's message."""
        fields = {
            self._field: words if self._field and not self._details else "",
            "reasoning_details": self._details,
            "thinking_blocks": self._blocks,
            "extra_content": self._extra,
        }
        return {name: value for name, value in fields.items() if value}

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        name = next((name for name in ("text", "summary") if detail.get("type") == f"reasoning.{name}"), None)
        if name and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            whole = (last.get(name) or "") + (detail.get(name) or "")
            last |= {key: value for key, value in detail.items() if value} | {name: whole}
        else:
            self._details.append(dict(detail))

    def _add_block(self, block: Json) -> None:
        """So does LiteLLM, for Claude. The signature ends a block, with or without all its words again."""
        last = self._blocks[-1] if self._blocks else {}
        if not (last.get("type") == block.get("type") == "thinking") or last.get("signature"):
            self._blocks.append(dict(block))
            return
        said, piece = last.get("thinking") or "", block.get("thinking") or ""
        last |= block | {"thinking": said if block.get("signature") and piece == said else said + piece}
