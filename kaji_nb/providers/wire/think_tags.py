"""Thinking that a model writes into its text, between tags."""

from kaji_nb.runtime.provider import Reply

_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
}


def unopened_tag(text: str) -> str:
    """The tag that ends thinking which a chat template opened in the prompt, as DeepSeek-R1's does."""
    thought, tag, rest = text.partition("</think>")
    is_alone = thought[-1:] in "\n" or rest.startswith("\n\n")
    is_quoted = "<think>" in thought or thought.count("```") % 2
    return tag if is_alone and not is_quoted else ""


class ThinkTags:
    """Only a tag that opens the answer counts. Later on, the model is writing about tags."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._held = ""
        self._closing = ""
        self._thought: list[str] = []
        self.has_answer = False
        self.add = self._before
        """Takes the next piece of text. It is the current state, so plain text pays for no checks."""

    @property
    def markup(self) -> str:
        """The thinking with its tags, or nothing."""
        return self._closing and self._closing.replace("/", "") + "".join(self._thought) + self._closing

    def close(self) -> None:
        held, self._held = self._held, ""
        self.has_answer |= bool(held.strip()) and not self._closing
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
        _, bracket, tail = thought.rpartition(self._closing[0])
        may_close = bracket and not closed and self._closing.startswith(bracket + tail)
        self._held = bracket + tail if may_close else ""
        self._think(thought.removesuffix(self._held))
        if closed:
            self.add = self._after
            self.add(rest)

    def _after(self, piece: str) -> None:
        if piece := piece.lstrip():
            self.add, self.has_answer = self._reply.text, True
            self.add(piece)

    def _think(self, piece: str) -> None:
        self._thought.append(piece)
        self._reply.thinking(piece)
