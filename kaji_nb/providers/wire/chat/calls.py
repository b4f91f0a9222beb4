"""Which call a fragment of Chat Completions belongs to. Indexes and ids may each be missing or reused."""

from kaji_nb.providers.wire.base import WireFormat
from kaji_nb.providers.wire.parts import Json, Part, arguments_text


class Calls:
    def __init__(self, exchange: WireFormat) -> None:
        self._exchange = exchange
        self.all: list[Part] = []
        self._named_again: Part | None = None
        """A whole call whose name came once more: an echo, or the start of another."""

    def read(self, fragment: Json) -> None:
        function = fragment.get("function") or fragment
        index = None if fragment.get("index") is None else str(fragment["index"])
        id, name = str(fragment.get("id") or ""), function.get("name") or ""
        if name:  # Servers let the markup of gpt-oss and Kimi through.
            name = name.partition("<|")[0].removeprefix("functions.")
        piece = arguments_text(function.get("arguments"))
        call = self._continued_by(index, id, name, piece)
        if call and call is self._named_again and not name and piece.lstrip().startswith("{"):
            name, call = call.data["name"], None
        if call is None:
            if not (id or name or piece):
                return
            call = self._open(index)
        elif name and not piece and call.pieces and call.is_whole:
            self._named_again = call
        if name and not call.pieces and name != call.data["name"]:
            call.data["name"] += name.removeprefix(call.data["name"])
        call.data["name"] = call.data["name"] or name
        call.data["id"] = call.data["id"] or id
        if extra := fragment.get("extra_content"):
            call.data["extra"] = extra
        if id or not call.pieces:
            self._exchange.reply.call(call.position, id=id)
        self._exchange.add_arguments(call, piece)

    def _open(self, index: str | None) -> Part:
        self.all.append(self._exchange.open("call", index=index, id="", name=""))
        if self._exchange.reason == "stop":  # Some servers say it after each call, so it must come again.
            self._exchange.reason = None
        return self.all[-1]

    def _continued_by(self, index: str | None, id: str, name: str, piece: str) -> Part | None:
        calls = [call for call in reversed(self.all) if index in (None, call.data["index"])]
        if not calls:
            is_stray = piece and not (id or name) and self.all and not self.all[-1].is_whole
            return self.all[-1] if is_stray else None
        call = next((call for call in calls if call.data["id"] == id), calls[0]) if id else calls[0]
        if id and call.data["id"] not in ("", id):
            return call if piece and not name and not call.is_whole else None
        if not name:
            return call
        if name != call.data["name"] and call.data["name"] and (index is None or call.is_whole):
            return None
        if not (piece.lstrip().startswith("{") and call.is_whole):
            return call
        return call if id and (not call.pieces or call.has_arguments(piece)) else None
