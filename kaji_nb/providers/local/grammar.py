"""What a small model may write, in llama.cpp's GBNF: a block of code, words, or either."""

import re
from collections.abc import Collection

CODE, WORDS, EITHER = "code", "words", "code | words code?"

_RULES = r"""
code ::= "```python\n" line ("\n" | line)* "```"
words ::= ("`"? [^`])+ "`"?
rest ::= [^\n]* "\n"
"""
_TABLE = re.compile(r"^- (\w+): (?:\w+ )?DataFrame\b", re.MULTILINE | re.ASCII)
_CHANGE = re.compile(
    r"\b(?:add|append|assign|change|clean|convert|dedup\w*|delete|drop|fill|filter|join|keep|load|make|merge"
    r"|overwrite|reload|remove|rename|reorder|replace|reset|set|sort|update)\b",
    re.IGNORECASE,
)


def grammar(form: str, prompt: str) -> str:
    """Code has no lines of comment, which are slow to write, and rebinds no table unasked.

    Out of habit, a model begins its answer to a mere question with `df = df[...]`.
    """
    context, _, question = prompt.rpartition("</notebook>")
    tables = [] if _CHANGE.search(question) else _TABLE.findall(context)
    line = _line_without(["`", "#", "\n", *(f"{table} =" for table in tables)])
    return f"root ::= {form}{_RULES}line ::= {line}\n"


def _line_without(starts: Collection[str]) -> str:
    """The rest of a line that has none of these starts."""
    firsts = sorted({start[0] for start in starts})
    others = "".join(map(_escaped, [*firsts, "\n"]))
    choices = [f"[^{others}] rest"] + ['"\\n"'] * ("\n" not in firsts)
    for first in firsts:
        if all(ends := [start[1:] for start in starts if start[0] == first]):
            choices.append(f'"{_escaped(first)}" ({_line_without(ends)})')
    return " | ".join(choices)


def _escaped(character: str) -> str:
    return f"\\x{ord(character):02x}"
