"""What a turn's answer rests on, apart from its calls' results. A replay looks again, and compares."""

import ast
import hashlib
import math
import re
import time
from collections.abc import Iterator, Sized
from typing import Any

from kaji_nb.events.turn import own_agent_of
from kaji_nb.formats.records import Record
from kaji_nb.notebook.state.session_state import Step
from kaji_nb.notebook.state.tapes import Found
from kaji_nb.notebook.turn.setup import TurnSetup
from kaji_nb.notebook.values.content import content_digest, shape_of
from kaji_nb.notebook.values.namespace import user_variables
from kaji_nb.replay.tape import asks

MAX_NAMED = 8
UNGUESSABLE = 16
"""A digest of fewer items could confirm a guess at them, so it is keyed, and only its maker can check it."""

_ASKING = re.compile(r"%kaji\s|\bask\(")


class Observation:
    """Made on the main thread, before the turn's first call."""

    def __init__(self, setup: TurnSetup, step: Step, found: Found) -> None:
        self._setup, self._step, self._kernel = setup, step, setup.kernel
        variables = user_variables(self._kernel.shell) if setup.describes_kernel else {}
        words = dict.fromkeys(re.findall(r"(?<=`)[^\W\d]\w*|[^\W\d]\w+", setup.options.prompt))
        named = [name for name in words if name in variables and name != setup.options.into][:MAX_NAMED]
        self._named = {name: self._look_at(variables[name]) for name in named}
        step.edits = list(self._edits(found))

    def to_json(self) -> dict[str, Any]:
        """For the record, once the turn is over. A variable that it merely set had no say in the answer."""
        changes, namespace = self._step.changes, self._kernel.shell.user_ns
        unread = self._step.names - changes.inputs.keys()
        made = {name: shape_of(namespace[name]) for name in self._step.names if name in namespace}
        parts = {
            "named": {name: look for name, look in self._named.items() if look and name not in unread},
            "inputs": {name: shape for name, shape in changes.inputs.items() if shape},
            "outputs": {name: shape for name, shape in made.items() if shape},
            "edits": [list(span) for span in self._step.edits if span[1] < math.inf],
        }
        return {name: part for name, part in parts.items() if part}

    def differences_before(self, record: Record) -> Iterator[str]:
        """A sentence for each thing that has changed since `record` was made."""
        cells, step, session = self._kernel.cells, self._step, self._setup.session
        here = cells.position(step.cell_id, step.run)
        for other in session.steps:
            is_above = other.edits and other.turn_ids and cells.position(other.cell_id, other.run) < here
            is_heard = is_above and own_agent_of(session.log.turn(other.turn_ids[0])) == self._setup.own_agent
            if is_heard and any(since < record.time < until for since, until in other.edits):
                yield "Earlier turns have changed: a prompt above this one was edited"
        for name, then in record.observed("named").items():
            now = self._named.get(name)
            if now is None and f"`{name}" in self._setup.options.prompt:
                yield f"`{name}`, which the prompt names, is gone"
            elif now and isinstance(then, dict) and any(then[k] != now[k] for k in then.keys() & now.keys()):
                yield f"`{name}` has changed since this was recorded"

    def differences_after(self, record: Record) -> list[str]:
        now = {} if record.key.writes else self.to_json()
        return [
            f"`{name}` {verb} another shape than when this was recorded"
            for part, verb in (("inputs", "has"), ("outputs", "comes out in"))
            for name, shape in record.observed(part).items()
            if now.get(part, {}).get(name, shape) != shape
        ]

    def _look_at(self, value: Any) -> dict[str, str]:
        look = {"shape": shape} if (shape := shape_of(value)) else {}
        if (digest := content_digest(value)) is None:
            return look
        if shape and isinstance(value, Sized) and not isinstance(value, str) and len(value) >= UNGUESSABLE:
            return look | {"digest": hashlib.sha256(digest).hexdigest()[:16]}
        signer = self._kernel.tapes.signer
        return look | {f"digest {signer.keyed(b'')[:8]}": signer.keyed(digest)[:16]}

    def _edits(self, found: Found) -> Iterator[tuple[float, float]]:
        """The spans of time in which this cell held another prompt. What was recorded then rests on that."""
        cells, tape = self._kernel.cells, self._kernel.tapes.tape
        prompt, source = self._setup.options.key("").prompt, cells.source.replace("\r\n", "\n")
        if len(_ASKING.findall(source)) != 1 or not (asks(source, prompt) or _asks_once(cells.shell, source)):
            return
        cell_id = cells.cell_id or next((cell.id for cell in tape.cells if cell.source == source), "")
        others = [r.time for r in tape.of_cell(cell_id) if r.key.prompt != prompt] if cell_id else []
        own = found.record.time if found.record else 0.0
        if found.record and (found.replays or own > max(others, default=0.0)):
            yield from found.record.edits
        if later := [moment for moment in others if moment > own]:
            earlier = [since for r in tape.of_cell(cell_id) if r.time in later for since, _ in r.edits]
            since = min(later if found.record else later + earlier)
            yield since, math.inf if found.replays else time.time()


def _asks_once(shell: Any, source: str) -> bool:
    """Whether its `ask` is a statement of the cell itself, and in no loop. Its prompt may be an f-string."""
    try:
        statements = ast.parse(shell.transform_cell(source)).body
    except (SyntaxError, ValueError):
        return False
    return any(
        isinstance(each, ast.Expr | ast.Assign)
        and _ASKING.search(ast.unparse(each))
        and not any(isinstance(node, ast.comprehension | ast.Lambda) for node in ast.walk(each))
        for each in statements
    )
