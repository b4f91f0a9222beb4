"""A vendor whose answer depends on the item, since items arrive in no fixed order."""

import json
import re
import threading
from typing import NamedTuple

from tests.support.vendor import Gate, Vendor

MODEL = "openai-chat:gpt-5.4-mini"
PRICE = {"input": 100, "output": 0}
"""A cent for each answer."""


class Status(NamedTuple):
    code: int
    message: str = "No"
    headers: dict | None = None


class Held(NamedTuple):
    text: str


def typed(value):
    return json.dumps({"value": value})


class Oracle(Vendor):
    """`reply` takes an item, and gives text, a `Status`, or `Held` text, which waits for `gate`."""

    def __init__(self):
        super().__init__()
        self.reply = str.upper
        self.asked = []
        self.held = []
        self.gate = Gate()
        self.stop = None
        self._turn = threading.Lock()

    def _respond(self, path, headers, body):
        item = json.loads(f'"{re.search(_ITEM, json.dumps(body))[1]}"')
        with self._turn:
            self.asked.append(item)
            self._queue.clear()
            match reply := self.reply(item):
                case Status():
                    self.fail(*reply)
                case Held():
                    self.held.append(item)
                    self.answer(self.gate, reply.text)
                case _:
                    self.answer(reply, stop=self.stop)
            return super()._respond(path, headers, body)


_ITEM = re.compile(r"<item>\\n(.*?)\\n</item>")
