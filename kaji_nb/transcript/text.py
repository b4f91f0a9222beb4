"""Blocks as plain text, for terminals and for the saved output's fallback."""

from textwrap import indent
from typing import Any

from kaji_nb.core.text import plain, revealed
from kaji_nb.transcript.answers import as_data
from kaji_nb.transcript.artifacts import RemoteBlock
from kaji_nb.transcript.blocks import (
    Aside,
    Block,
    Call,
    Context,
    NestedBlock,
    Note,
    Prompt,
    Prose,
    Raw,
    Retry,
    Stream,
    Thinking,
    code_argument,
)
from kaji_nb.transcript.code import pretty
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import retry_text
from kaji_nb.transcript.outputs import bundle_text, printed
from kaji_nb.transcript.summary import MARKS, call_parts, call_remarks, call_summary, footer


def card_text(transcript: Transcript, prompt: bool = False) -> str:
    parts = [block_text(block, transcript.ended) for block in transcript.blocks]
    asked = indent(plain(transcript.prompt), "> ") if prompt else ""
    return "\n\n".join(filter(None, [asked, *parts, plain(footer(transcript))]))


def block_text(block: Block, now: float) -> str:
    match block:
        case Prose():
            return plain(as_data(block)[0]).strip()
        case Thinking():
            return "(thought)"
        case Call():
            outputs = (o.text if isinstance(o, Stream) else bundle_text(o.bundle) for o in block.outputs)
            title, arguments = call_parts(block)
            head = call_text(f"{block.name}: {title}" if title else block.name, arguments)
            nested = block_text(block.nest, now) if block.nest else ""
            return "\n".join(filter(None, [head, nested, *map(printed, outputs), call_ending(block)]))
        case NestedBlock():
            inner = "\n".join(filter(None, (block_text(inner, now) for inner in block.inner.blocks)))
            return (plain(f"▸ {block.label}\n") if block.label else "") + indent(inner, "    ")
        case Prompt():
            return indent(plain(block.text), "> ")
        case RemoteBlock():
            return block.plain()
        case Note():
            return f"[{plain(block.text)}]"
        case Retry():
            return f"[{plain(retry_text(block, now))}]"
        case Aside():
            return plain(f"[{block.label}: {block.detail}]" if block.detail else f"[{block.label}]")
        case Context():
            return ""
        case Raw():
            return plain(f"[{block.label}] {pretty(block.data)}")
    raise TypeError(block)


def call_text(name: str, arguments: dict[str, Any]) -> str:
    rest = dict(arguments)
    code = code_argument(arguments)
    parts = [rest.pop(code[0])] if code else []
    body = "\n".join([*parts, pretty(rest)] if rest else parts)
    return revealed(f"▸ {name}\n{indent(body, '│ ', lambda line: True)}".rstrip("\n"))


def call_ending(call: Call) -> str:
    verdict = f"{MARKS.get(call.state, '…')} {call_summary(call)}".rstrip()
    recorded = "" if call.recorded is None else f"The recorded result was:\n{call.recorded}"
    lines = [call.result, call.problem, recorded, *call_remarks(call), verdict]
    return "\n".join(filter(None, map(printed, lines)))
