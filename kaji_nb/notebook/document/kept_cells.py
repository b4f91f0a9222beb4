"""A turn as plain cells: its prompt as a quotation, its code with the outputs that it had, and its answer."""

import ast
import json
import re
import typing
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.core.secrets import ANY_MASK
from kaji_nb.core.text import as_printed
from kaji_nb.events.calls import LoggedCall
from kaji_nb.events.extensions import OutputDisplayed, QueryRan
from kaji_nb.events.models import CallCompleted, MessageCompleted, UserMessage
from kaji_nb.events.turn import Turn
from kaji_nb.replay.noise import CHART
from kaji_nb.runtime.typed import AnswerType, Misfit, latest_text
from kaji_nb.transcript.document import harmless
from kaji_nb.transcript.kept_code import kept_code, parsed
from kaji_nb.transcript.outputs import ERROR

Json = dict[str, Any]

# What a stored result holds for the model alone.
_ONLY_FOR_THE_MODEL = re.compile(r"\A\(no output\)\Z|\[You get only the last \d+ images\.\]\Z")
_SHOWN_BESIDE = "[The user sees an interactive output, and you cannot.]"
_PLAIN_TYPES = {kind.__name__: kind for kind in (bool, dict, float, int, list, set, str, tuple)} | {
    name: getattr(typing, name) for name in ("Any", "Dict", "List", "Literal", "Optional", "Tuple", "Union")
}
_TYPE_SYNTAX = (ast.Name, ast.Subscript, ast.Tuple, ast.Constant, ast.BinOp, ast.BitOr, ast.Load)


@dataclass
class Kept:
    """Cells of nbformat, without ids, and what they will not do as the turn did."""

    cells: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def kept_cells(turn: Turn, into: str | None = None, beside: Iterable[Json] = ()) -> Kept:
    """`into` is the cell's `--into`, and `beside` has the interactive outputs that stand below its card."""
    kept, charts = Kept([quotation(turn.prompt)]), iter(beside)
    for each in kept_code(turn):
        if each.code.strip():
            outputs = [] if each.is_comment else _outputs(each.call, each.code, charts)
            kept.cells.append(code_cell(each.code, outputs))
        if each.warning and each.warning not in kept.warnings:
            kept.warnings.append(each.warning)
    prompt = next((event for event in turn.events if isinstance(event, UserMessage)), None)
    kind = prompt.notes.type if prompt else ""
    if into and turn.status == "completed":
        kept.cells.append(code_cell(assignment := _assignment(into, kind, turn)))
        if ANY_MASK.search(assignment):
            kept.warnings.append(f"A secret is masked in the value of `{into}`. Put it back by hand.")
    elif into:
        kept.warnings.append(f"The turn ended without an answer, so `{into}` is not set.")
    if not (into and kind) and (answer := _answer(turn)):
        kept.cells.append(markdown_cell(harmless(f"```json\n{answer}\n```" if kind else answer)))
    return kept


def quotation(prompt: str) -> Json:
    return markdown_cell("\n".join(f"> {line}" if line else ">" for line in harmless(prompt).split("\n")))


def markdown_cell(source: str) -> Json:
    return {"cell_type": "markdown", "metadata": {}, "source": source}


def code_cell(source: str, outputs: Iterable[Json] = ()) -> Json:
    cell: Json = {"cell_type": "code", "execution_count": None, "metadata": {}, "source": source}
    return {**cell, "outputs": list(outputs)}


def _answer(turn: Turn) -> str:
    """What the model said after its last call. What it said on the way is about work that the cells show."""
    if turn.status != "completed":
        return ""
    said = [
        event.content for event in turn.events if isinstance(event, MessageCompleted) and not event.parent
    ]
    return (said[-1] if said else turn.text).strip()


def _outputs(call: LoggedCall, code: str, charts: Iterator[Json]) -> list[Json]:
    """A record has what was printed only in the call's result, between the texts of its rich outputs."""
    ending = call.first(CallCompleted)
    rest = _ONLY_FOR_THE_MODEL.sub("", ending.result if ending and isinstance(ending.result, str) else "")
    rest = "" if call.first(QueryRan) else CHART.sub("", rest)  # A query displays all that a user sees.
    displays = [event for event in call.events if isinstance(event, OutputDisplayed)]
    outputs: list[Json] = []
    for display in {event.display_id or n: event for n, event in enumerate(displays)}.values():
        data = {kind: form for kind, form in display.data.items() if form and isinstance(form, str)}
        text = as_printed(data.get(ERROR) or data.get("text/plain", ""))
        if text and (found := re.search(f"(?:^|(?<=\n)){re.escape(text)}(?:\n|$)", rest)):
            outputs += _printed(rest[: found.start()], charts)
            rest = rest[found.end() :]
        elif ERROR in data:  # The result was cut within the traceback.
            rest = rest.partition(text.partition("\n")[0])[0]
        if data and ERROR not in data:
            outputs.append({"output_type": "display_data", "data": data, "metadata": {}})
    outputs += _printed(rest, charts)
    if outputs and call.status == "completed" and _ends_in_a_value(code):
        outputs[-1] = _as_value(outputs[-1], may_be_printed="print" in code)
    return outputs


def _printed(text: str, charts: Iterator[Json]) -> Iterator[Json]:
    for number, piece in enumerate(text.split(_SHOWN_BESIDE)):
        if number:
            piece = piece.removeprefix("\n")
            if chart := next(charts, None):
                yield chart
                piece = piece.removeprefix("".join(chart["data"].get("text/plain", "")))
        if piece.strip():
            yield {"output_type": "stream", "name": "stdout", "text": piece.removesuffix("\n") + "\n"}


def _ends_in_a_value(code: str) -> bool:
    last = tree.body[-1] if (tree := parsed(code)) and tree.body else None
    is_output = isinstance(last, ast.Expr) and re.match(r"print\(|display\(|.*\.show\(", ast.unparse(last))
    return isinstance(last, ast.Expr) and not is_output and not code.rstrip().endswith(";")


def _as_value(output: Json, may_be_printed: bool) -> Json:
    """Jupyter shows the value of a last expression as `Out[n]`."""
    if output["output_type"] == "stream" and not may_be_printed:
        data = {"text/plain": output["text"].removesuffix("\n")}
    elif not (data := output.get("data", {})) or any(kind.startswith("image/") for kind in data):
        return output
    return {"output_type": "execute_result", "data": data, "metadata": {}, "execution_count": None}


def _assignment(name: str, kind: str, turn: Turn) -> str:
    """A literal. A type of the user's own reads it through pydantic, as it did in the turn."""
    if not kind:
        return f"{name} = {turn.value!r}"
    text = latest_text(turn)
    with suppress(Misfit, KajiError, SyntaxError, TypeError, ValueError):
        nodes = list(ast.walk(ast.parse(kind, mode="eval").body))
        names = {node.id for node in nodes if isinstance(node, ast.Name)}
        if names <= _PLAIN_TYPES.keys() and all(isinstance(node, _TYPE_SYNTAX) for node in nodes):
            literal = repr(AnswerType(eval(kind, {"__builtins__": {}, **_PLAIN_TYPES})).parse(text))
            ast.literal_eval(literal)  # Not every value has one, such as an infinite float.
            return f"{name} = {literal}"
    with suppress(Misfit):
        text = json.dumps(AnswerType(Any).parse(text), ensure_ascii=False)
    needed = sorted({word for word in re.findall(r"(?<![\w.])\w+", kind) if word in typing.__all__})
    imports = [f"from typing import {', '.join(needed)}"] * bool(needed)
    value = f"{name} = TypeAdapter({kind}).validate_json({text!r})"
    return "\n".join([*imports, "from pydantic import TypeAdapter", "", value])
