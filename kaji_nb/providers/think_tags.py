"""Thinking that a model writes into its text, between tags."""

from kaji_nb.runtime.provider import Reply

_TAGS = {"<think>": "</think>", "<thought>": "</thought>"}


class ThinkTags:
    """Only a tag that opens the answer counts. Later on, the model is writing about tags."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._held = ""
        self._closing = ""
        self._thought: list[str] = []
        self.add = self._before
        """Takes the next piece of text. It is the current state, so plain text pays for no checks."""

    @property
    def markup(self) -> str:
        """The thinking with its tags, or nothing."""
        return self._closing and self._closing.replace("/", "") + "".join(self._thought) + self._closing

    def close(self) -> None:
        held, self._held = self._held, ""
        (self._think if self._closing else self._reply.text)(held)

    def _before(self, piece: str) -> None:
        self._held += piece
        start = self._held.lstrip()
        if tag := next((tag for tag in _TAGS if start.startswith(tag)), None):
            self._held, self._closing, self.add = "", _TAGS[tag], self._inside
            self.add(start.removeprefix(tag))
        elif not any(tag.startswith(start) for tag in _TAGS):
            self.add = self._reply.text
            self.close()

    def _inside(self, piece: str) -> None:
        thought, closed, rest = (self._held + piece).partition(self._closing)
        _, bracket, tail = thought.rpartition("<")
        self._held = bracket + tail if bracket and not closed and self._closing.startswith("<" + tail) else ""
        self._think(thought.removesuffix(self._held))
        if closed:
            self.add = self._after
            self.add(rest)

    def _after(self, piece: str) -> None:
        if piece := piece.lstrip():
            self.add = self._reply.text
            self.add(piece)

    def _think(self, piece: str) -> None:
        self._thought.append(piece)
        self._reply.thinking(piece)
