"""Keep IPython's own syntax out of prompts."""

import re
from tokenize import TokenInfo
from typing import Any

from IPython.core.inputtransformer2 import EscapedCommand

from kaji_nb.core.errors import KajiError
from kaji_nb.notebook.config.lines import parse
from kaji_nb.notebook.config.options import TURN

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
