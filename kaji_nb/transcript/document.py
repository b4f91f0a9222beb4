"""Blocks as Markdown. Viewers run HTML and load images, so foreign text may hold neither."""

import re
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from kaji_nb.core.text import plain, revealed
from kaji_nb.transcript import blocks
from kaji_nb.transcript.artifacts import RemoteBlock
from kaji_nb.transcript.blocks import pretty
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.outputs import DIFF, bundle_text, picture_of, printed
from kaji_nb.transcript.text import MARKS, block_text, call_parts, call_remarks, call_summary, doubts, footer

_END = "kaji-nb-end"
_CODE = r"(?P<code>^(?P<fence>```+|~~~+).*?(?:^(?P=fence)|\Z)|`[^`\n]+`)"
_ACTIVE = r"<|(?<=!)\[|(?<=\]):|(?<=\])\((?!https?://|mailto:)"
_CODE_OR_ACTIVE = re.compile(f"{_CODE}|{_ACTIVE}", re.MULTILINE | re.DOTALL)
_MATHS_OPENS = re.compile(r"\$|\\(?=[(\[]|begin\{)")
_MATHS_CLOSES = re.compile(r"\$|\\[)\]]|\\end\{")
_CODE_OR_MATHS = re.compile(rf"{_CODE}|\\?\$|{_MATHS_OPENS.pattern}", re.MULTILINE | re.DOTALL)
_DISPLAY_OPENS = re.compile(r"\$\$|\\\\\[|\\begin\{")
_DISPLAY = re.compile(r"(?<!\\)\$\$[^$`]+(?<!\\)\$\$|\\begin\{([\w*]+)\}[^$`]{0,2000}?\\end\{\1\}")
_OTHER_SCHEME = re.compile(r"(?!https?:|mailto:)[^/?#]*:", re.IGNORECASE)


def turn_markdown(transcript: Transcript) -> str:
    foot = literal(footer(transcript))
    return _joined(
        _quoted(harmless(transcript.prompt)),
        _blocks(transcript, transcript.ended),
        *map(harmless, doubts(transcript)),
        foot and f"*{foot}*",
    )


def literal(text: str) -> str:
    """One line that reads as it stands."""
    return re.sub(r"([\\`*<\[\]&$|~#]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(plain(text).split()))


def harmless(text: str) -> str:
    """Markdown as it is if it can be, else with its active parts escaped, else as code."""
    text = plain(text).strip("\n").rstrip()
    escaped = _CODE_OR_ACTIVE.sub(lambda match: match["code"] or f"\\{match[0]}", text)
    no_maths = _CODE_OR_MATHS.sub(lambda match: match["code"] or f"&#{ord(match[0][-1])};", escaped)
    candidates = [text, escaped, f"{escaped}\n```", no_maths, f"{no_maths}\n```"]
    return next(filter(_is_inert, dict.fromkeys(candidates)), fenced(text))


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language if language.isalnum() else ''}\n{text}\n{fence}" if text else ""


def _blocks(transcript: blocks.InnerTurn, now: float) -> str:
    return _joined(*(_block(block, now) for block in transcript.blocks))


def _block(block: blocks.Block, now: float) -> str:
    match block:
        case blocks.Prose():
            text, is_json = block.shown()
            return fenced(revealed(text), "json") if is_json else harmless(text)
        case blocks.Thinking():
            return _folded("Thought", harmless(block.text))
        case blocks.Prompt():
            return _quoted(harmless(block.text))
        case blocks.Call():
            return _call(block)
        case blocks.NestedBlock():
            return _joined(block.label and f"**{literal(block.label)}**", _quoted(_blocks(block.inner, now)))
        case blocks.Collapsed():
            return _folded(": ".join(filter(None, [block.label, block.detail])), fenced(printed(block.text)))
        case blocks.Context():
            return _folded(block.label, fenced(printed("\n\n".join(block.texts or block.summaries))))
        case blocks.Raw():
            return _folded(block.label, fenced(revealed(block.json), "json"))
        case blocks.Note():
            return f"*{literal(block.text)}*" if literal(block.text) else ""
        case RemoteBlock() if "\n" in (text := block.plain()):
            return fenced(text)
    return literal(block_text(block, now))


def _call(call: blocks.Call) -> str:
    title, arguments = call_parts(call, look.title if (look := blocks.look_of(call.name)).cell else "")
    about = literal(" · ".join(filter(None, [title, call_summary(call)])))
    parts = [f"{MARKS.get(call.state, '●')} **{literal(revealed(call.name)) or 'call'}** {about}".rstrip()]
    if code := blocks.code_argument(arguments):
        parts.append(fenced(revealed(arguments.pop(code[0])), call.language or code[1]))
    parts += [fenced(revealed(pretty(arguments)), "json")] if arguments else []
    parts += [_block(call.nest, 0)] if call.nest else []
    parts += [
        fenced(printed(o.text)) if isinstance(o, blocks.Stream) else _rich(o.bundle) for o in call.outputs
    ]
    parts += [fenced(printed(call.result)), fenced(printed(call.problem))]
    parts += [] if call.recorded is None else ["The recorded result was:", fenced(printed(call.recorded))]
    return _joined(*parts, *map(harmless, call_remarks(call)))


def _rich(bundle: dict[str, Any]) -> str:
    if address := picture_of(bundle):
        return f"![{literal(bundle_text(bundle)[:200])}]({address})"
    return fenced(printed(bundle_text(bundle)), "diff" if DIFF in bundle else "")


def _folded(label: str, body: str) -> str:
    summary = " ".join(plain(label).split()).replace("&", "&amp;").replace("<", "&lt;")
    return _joined(f"<details><summary>{summary}</summary>", body, "</details>")


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}" if line else ">" for line in text.split("\n")) if text else ""


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _is_inert(text: str) -> bool:
    """It holds no HTML, image or odd link, defines nothing for later text, and leaves no code block open."""
    found: dict[str, Any] = {}
    tokens = _viewer().parse(f"{text}\n\n{_END}", found)
    inline = [child for token in tokens for child in token.children or ()]
    if any(token.type in ("html_block", "html_inline", "image") for token in (*tokens, *inline)):
        return False
    if any(_OTHER_SCHEME.match(str(token.attrs.get("href", ""))) for token in inline):
        return False
    if _maths_may_end_in_code(text, [*tokens, *inline]):
        return False
    return not found.get("references") and tokens[-1].type == "paragraph_close" and tokens[-2].content == _END


def _maths_may_end_in_code(text: str, tokens: list[Token]) -> bool:
    """A viewer with maths would then take the rest of that code for Markdown.

    Viewers differ in where maths begins and ends, so any sign of it counts. Display maths that is left open
    can reach the code of a later call.
    """
    prose = (token.content for token in tokens if token.type == "inline")
    if any(_DISPLAY_OPENS.search(_DISPLAY.sub("", part)) for part in prose):
        return True
    code = "\n".join(
        token.content for token in tokens if token.type in ("code_inline", "fence", "code_block")
    )
    opens_outside = len(_MATHS_OPENS.findall(text)) > len(_MATHS_OPENS.findall(code))
    return opens_outside and bool(_MATHS_CLOSES.search(code) and re.search(_ACTIVE, code))


@cache
def _viewer() -> MarkdownIt:
    """A parser that lets everything through, as a careless viewer would."""
    parser = MarkdownIt("commonmark").enable("table")
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    return parser
