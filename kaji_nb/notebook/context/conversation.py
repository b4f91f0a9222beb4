"""What a conversation so far says of the kernel."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from kaji_nb.runtime.provider import Message

_BLOCK = re.compile(r"<notebook>.*?</notebook>", re.DOTALL)
_LISTED = re.compile(r"^(?:- |`)([^\W\d]\w*)`?: ", re.MULTILINE)
"""A variable's line. Saved sessions hold these, so their form is fixed."""


def said(messages: Sequence[Message]) -> str:
    """The model's calls, and what it was sent of the kernel. A result that was withheld is not among them."""
    parts = [*_contexts(messages), *(each.content for each in messages if each.role == "tool")]
    calls = (call for message in messages for call in message.tool_calls)
    return "\n".join([*parts, *(str(value) for call in calls for value in call.arguments.values())])


def variables_in(messages: Sequence[Message]) -> list[str]:
    """Those that the model was told of, or made."""
    names = [name for context in _contexts(messages) for name in _LISTED.findall(context)]
    for call in (call for message in messages for call in message.tool_calls):
        with suppress(SyntaxError, ValueError, RecursionError):
            for statement in ast.parse(str(call.arguments.get("code", ""))).body:
                targets = (node for target in getattr(statement, "targets", ()) for node in ast.walk(target))
                names += [n.id for n in targets if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
                names += [statement.name] if isinstance(statement, ast.FunctionDef | ast.ClassDef) else []
    return list(dict.fromkeys(names))


def _contexts(messages: Sequence[Message]) -> Iterator[str]:
    return (block for each in messages if each.role == "user" for block in _BLOCK.findall(each.content))
