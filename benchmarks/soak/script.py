"""What the model is to say in each turn, and so what the turn must come to."""

import json
import re
import sys
import threading
from collections import Counter, deque
from dataclasses import dataclass, field
from random import Random
from typing import Self

from tests.support.vendor import Call, Gate, Vendor
from tests.support.vendor_script import USAGE, Answer

MODELS = ["openai-chat:gpt-5.4-mini", "openai:gpt-5.4-mini", "anthropic:claude-sonnet-4-5"]
WORDS = ["revenue", "fell", "north", "median", "größer", "東京", "rose", "by", "in", "12.5", "🐧"]


class Model(Vendor):
    """Answers only the turn that is running: a stopped turn's request may come in late."""

    def __init__(self) -> None:
        super().__init__()
        self.lock = threading.Lock()
        self.prompt = self.last_request = ""
        self.asked = self.summaries = 0
        self.items: list[str] = []
        """Those that `map` has asked about. Each is answered with itself, some only after a gate."""
        self.held: dict[str, Gate] = {}

    def __enter__(self) -> Self:
        super().__enter__()
        report = self._server.handle_error
        # An interrupt may cut a request short, which is then no JSON.
        self._server.handle_error = lambda *where: isinstance(sys.exception(), ValueError) or report(*where)
        return self

    def expect(self, prompt: str) -> None:
        with self.lock:
            self.prompt, self.asked = prompt, 0
            self._queue.clear()

    def _respond(self, path, headers, body):
        with self.lock:
            queue, text = self._queue, json.dumps(body, ensure_ascii=False)
            prompts = re.findall(r"Job \d+\.", text)
            if not prompts and (item := re.search(r"item-\d+-\d+", text)):
                self.items.append(item[0])
                parts = filter(None, (self.held.get(item[0]), item[0]))
                self._queue = deque([Answer(tuple(parts), None, USAGE)])
            elif "tools" not in body:
                self._queue = deque([Answer(("Notes on the earlier turns.",), None, USAGE)])
                self.summaries += 1
            elif prompts[-1] != self.prompt:
                self._queue = deque()
            else:
                self.last_request = text
                self.asked += 1
            try:
                return super()._respond(path, headers, body)
            finally:
                self._queue = queue
                self.requests.clear()


@dataclass
class Job:
    """One cell with a prompt."""

    number: int
    model: Model
    random: Random
    spec: str
    options: str = ""
    messages: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    approved: Counter[str] = field(default_factory=Counter)
    """The marks of the calls that the user let run."""

    @property
    def prompt(self) -> str:
        return f"Job {self.number}."

    @property
    def cell_id(self) -> str:
        return f"cell-{self.number}"

    def words(self) -> list[str]:
        """Deltas, of which the first is like no other."""
        rest = self.random.choices(WORDS, k=self.random.randint(3, 60))
        return [f"w{self.random.getrandbits(40):x}", *(f" {word}" for word in rest)]

    def answer(self, *parts: object, stop: str | None = None) -> None:
        """Queue a response that is to be logged whole. By default it is some words."""
        parts = parts or tuple(self.words())
        self.model.answer(*parts, stop=stop)
        self.calls += [part for part in parts if isinstance(part, Call)]
        if text := "".join(part for part in parts if isinstance(part, str)):
            self.messages.append(text)

    def call(self, tool: str = "run_python", code: str = "") -> Call:
        """A call that leaves its mark, and then runs `code`."""
        self.marks.append(mark := f"m{self.random.getrandbits(40):x}")
        if tool == "shell":
            return Call(tool, {"command": f"echo {mark} >> $SOAK_MARKS; {code}"})
        if tool == "run_python":
            return Call(tool, {"code": f"ran({mark!r})\n{code}"})
        return Call(tool, {"mark": mark, "code": code})
