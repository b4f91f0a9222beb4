"""How a magic's line and body are read. Options end at the first other word, and the prompt stays literal."""

import re
import sys
from collections.abc import Collection
from tokenize import TokenInfo
from typing import Any

from IPython.core.inputtransformer2 import EscapedCommand

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.keys import redact
from kaji_nb.core.text import suggest
from kaji_nb.notebook.config.options import COMMANDS, TURN, Option

# A word processor turns `--` into one long dash.
_FLAG = re.compile(r"\s*(--(?=\s|$)|(?:--?|[\u2013\u2014])[A-Za-z][\w:./-]*(?=[\s=]|$))")
_VALUE = re.compile(r"""(?:=|\s+)(?:"([^"]*)"|'([^']*)'|(?!--?[A-Za-z])(\S+))""")
_WORD = re.compile(r"\s+(?!--?[A-Za-z])\S+")
_UNION = re.compile(r"\s+\|")
_QUOTED = re.compile(r"(?s)```.*?```|`[^`\n]*`")
# On a line of options, or as the first or the last word of any line.
_DRY = r"(?:--?|[\u2013\u2014])dry[-_ ]?run\b"
_DRY_RUN = re.compile(
    rf"(?im)^[ \t]*(?:-\S+ [^\n]*?)?{_DRY}|(?<!\S){_DRY}(?=\.?(?: +-[-\w]+(?: [^\s-]\S*)?)*[ \t]*$)"
)
_MODEL = re.compile(
    r"""(?<!\S)(?:-m|--model|[\u2013\u2014]m(?:odel)?)[ =]+(["']?)([\w-]+)(:\S+?)?\1(?=[.,;?!)]?(?:\s|$))"""
)
_SETTING = re.compile(
    r"""(?im)^[ \t]*%(?:config|env)[ \t]+kaji\w*[._](?:share|model)\b"""
    r"""|(?<!\S)--share[ =]+["']?(?:schema|none)\b"""
)
_OPTIONS_FIRST = (
    "Put options before the prompt, on the magic's own line, or -- there to mark the rest as text."
)
_COMMENT = re.compile(r"#(?:\s|$)")


def parse(line: str, options: Collection[Option], command: str = "kaji") -> tuple[dict[str, Any], str]:
    """The options by name, and the rest of the line."""
    known = {flag: option for option in options for flag in option.flags}
    given: dict[str, Any] = {}
    position = 0
    while flag := _FLAG.match(line, position):
        position = flag.end()
        if flag[1] == "--":
            break
        if not (option := known.get(flag[1])):
            raise _unknown(flag[1], known, command)
        if not option.value:
            if line.startswith("=", position):
                raise usage(f"{flag[1]} takes no value", f"Write just {flag[1]}, or leave it out.")
            given[option.name] = True
            continue
        text, position = _value(line, position, option)
        hint = f"Write {flag[1]} {option.value}: {option.help}."
        if text is None:
            raise usage(f"{flag[1]} needs a value", hint)
        texts = re.split(r"\s*,\s*", text.strip(", ")) if option.is_list else [text]
        try:
            values = list(map(option.convert, texts))
        except ValueError:
            raise usage(f"{flag[1]} cannot be {text!r}", hint) from None
        given[option.name] = [*given.get(option.name, []), *values] if option.repeats else values[0]
    return given, line[position:].strip()


def _value(line: str, position: int, option: Option) -> tuple[str | None, int]:
    if not (found := _VALUE.match(line, position)):
        return None, position
    text, position = found[found.lastindex or 0], found.end()

    def goes_on() -> bool:
        """`a, b`, `dict[str, int]` and `int | None` need no quotes."""
        if option.value == "EXPR":
            return (
                text.count("[") > text.count("]") or text.endswith("|") or bool(_UNION.match(line, position))
            )
        return option.is_list and text.endswith(",")

    while goes_on() and (more := _WORD.match(line, position)):
        text, position = text + more[0], more.end()
    return text, position


def _unknown(flag: str, known: Collection[str], command: str) -> KajiError:
    if flag in ("-h", "--help"):
        hint = f"For help, run %{command}?"
    elif flag[0] != "-" or flag[1] == "-":
        hint = suggest("--" + flag[1:].removeprefix("-"), known)
    elif f"-{flag}" in known:
        hint = f"Did you mean -{flag}?"
    else:
        hint = f"Use one of {', '.join(known)}, with a space before its value."
        hint += " To begin a prompt with a dash, put -- before it." * (command == "kaji")
    return usage(f"There is no option {flag}", hint)


def parse_turn(line: str, cell: str | None) -> tuple[dict[str, Any], str]:
    """The options of `%%kaji` or `%kaji`, and its prompt."""
    body = (cell or "").replace("\r\n", "\n")
    given, start = parse(line, TURN)
    while start == "\\" and body:
        more, _, body = body.partition("\n")
        line = f"{line.rstrip()[:-1]} {more}"
        given, start = parse(line, TURN)
    if body.strip() and _COMMENT.match(start):
        start = ""
    if not _is_marked_as_text(line, start):
        _check_misplaced(f"{start}\n{body}")
        _check_end(start)
    return given, f"{start}\n{body}".strip("\n").rstrip()


def _is_marked_as_text(line: str, rest: str) -> bool:
    return line.rstrip().removesuffix(rest).split()[-1:] == ["--"]


def _check_misplaced(prompt: str) -> None:
    """What is sent cannot be taken back, so an option that would have kept it here must not pass for text."""
    text = _QUOTED.sub("…", prompt).strip()
    found = _DRY_RUN.search(text) or _SETTING.search(text)
    if not found and (models := list(_MODEL.finditer(text))):
        from kaji_nb.providers.vendors import VENDORS

        found = next((m for m in models if m[2] == "local" or (m[3] and m[2] in (*VENDORS, "a2a"))), None)
    if found:
        hint = "Set it with %config, in a cell of its own. To mean it as text, put it in backticks."
        hint = hint if found.re is _SETTING else _OPTIONS_FIRST
        raise usage(f"Nothing was sent, as {found[0].strip()} stands in the prompt", hint)


def _check_end(prompt: str) -> None:
    """Options behind a prompt are words of it, which is seldom what was meant."""
    for flag in list(re.finditer(r"(?<=\s)(--[a-z-]+|-m(?= \S+:))", prompt))[-len(TURN) :]:
        try:
            late, rest = parse(end := prompt[flag.start() :], TURN)
        except KajiError:
            continue
        if late and not rest:
            if "dry_run" in late:
                raise usage("Nothing was sent, as --dry-run stands in the prompt", _OPTIONS_FIRST)
            print(f"{redact(end)} is part of the prompt here. {_OPTIONS_FIRST}", file=sys.stderr)
            return


def parse_command(name: str, line: str) -> tuple[dict[str, Any], list[str]]:
    """The options of a command, wherever they stand, and its other words."""
    command = COMMANDS[name]
    most = len(command.arguments.split())
    given, line = parse(whole := line, command.options, name)
    if command.takes_text:
        if not _is_marked_as_text(whole, line):
            _check_misplaced(line)
        return given, [line]
    words: list[str] = []
    while not _COMMENT.match(line) and (word := _VALUE.match(f" {line}")):
        words.append(word[word.lastindex or 0])
        later, line = parse(line[word.end() - 1 :], command.options, name)
        given |= later
    if extra := words[most:] or ([] if _COMMENT.match(line) else line.split()):
        hint = "Put a path with spaces in quotes." if most else ""
        raise usage(f"%{name} does not understand {extra[0]!r}", f"{hint} See %{name}?".strip())
    return given, words


# Comments may stand above it, such as Quarto's cell options.
_CELL = re.compile(r"(?:[\s\ufeff]|#.*+)*+(%%?)kaji(?!\S)(.*)\n?")


def prompt_cell(source: str) -> tuple[str, str] | None:
    """The magic's line and body, if the whole cell is one prompt."""
    magic = _CELL.match(source)
    if not magic or (magic[1] == "%" and _has_prompt(magic[2])):
        return None
    return magic[2].strip(), source[magic.end() :]


class _PromptCell:
    """Hands a prompt's cell over before IPython strips `>>>` and the like from it."""

    has_side_effects = True  # Makes a terminal skip it when judging whether the cell is complete.

    def __call__(self, lines: list[str]) -> list[str]:
        if not (magic := prompt_cell("".join(lines))):
            return lines
        line, body = magic
        return [f"get_ipython().run_cell_magic('kaji', {line!r}, {body or ' '!r})\n"]


class _PromptLine(EscapedCommand):
    """Takes `%kaji what is df?` before the help syntax does."""

    priority = 0

    @classmethod
    def find(cls, tokens_by_line: list[list[TokenInfo]]) -> Any:
        prompts = [
            line
            for line in tokens_by_line
            if line and re.match(r"\s*%kaji(_fix)?[ \t]+[^\s?]", line[-1].line or line[0].line)
        ]
        return super().find(prompts)  # type: ignore[no-untyped-call]


_prompt_cell = _PromptCell()


def install(shell: Any) -> None:
    shell.input_transformers_cleanup.insert(0, _prompt_cell)
    shell.input_transformer_manager.token_transformers.append(_PromptLine)


def uninstall(shell: Any) -> None:
    shell.input_transformers_cleanup.remove(_prompt_cell)
    shell.input_transformer_manager.token_transformers.remove(_PromptLine)


def _has_prompt(line: str) -> bool:
    try:
        return bool(parse(line, TURN)[1])
    except KajiError:
        return False  # The magic reports it.
