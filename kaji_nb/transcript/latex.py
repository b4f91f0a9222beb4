"""A finished turn for a PDF, where nothing unfolds: a line for each step, the table and the answer."""

import re

from markdown_it.tree import SyntaxTreeNode

from kaji_nb.core.text import plain
from kaji_nb.transcript.blocks import Block, Note, Prose
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.layout import Answer, Exhibits, Step, arranged
from kaji_nb.transcript.markdown import markdown_parser
from kaji_nb.transcript.outputs import bundle_text, printed
from kaji_nb.transcript.text import call_gist, call_parts, call_summary, closing_remarks, footer

_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "{}$&#%_"}
    | {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "[": "{[}", "*": "{*}"}
)
# TeX can read files, and one unknown command fails the whole export. Other maths is shown as it was written.
_COMMANDS = """alpha approx bar beta cdot chi delta Delta epsilon exp frac gamma ge geq hat infty lambda le
    leq ln log max min mu ne neq overline pi pm rho sigma sim sqrt sum tau text theta times to"""
_COMMAND = rf"\\(?:{'|'.join(_COMMANDS.split())})(?![A-Za-z])"
_MATH_PART = rf"(?:[A-Za-z\d +\-*/=<>()|.,!'\[\]]|[_^](?![_^])|\\%|{_COMMAND})"
_SAFE_MATH = re.compile(rf"(?:{_MATH_PART}|\{{(?:{_MATH_PART}|\{{{_MATH_PART}*\}})*\}})+")
_WRAPPERS = {
    "paragraph": "{}\n\n",
    "heading": "\\textbf{{{}}}\n\n",
    "strong": "\\textbf{{{}}}",
    "em": "\\emph{{{}}}",
    "list_item": "\\item {}",
    "bullet_list": "\\begin{{itemize}}\n{}\\end{{itemize}}\n",
    "ordered_list": "\\begin{{enumerate}}\n{}\\end{{enumerate}}\n",
}
MAX_DEPTH = 8
"""Of nested blocks. LaTeX refuses a list within four others."""


def card_latex(transcript: Transcript) -> str:
    remarks = [*closing_remarks(transcript), footer(transcript)]
    ending = (_small(remark.replace("`", "")) for remark in remarks)
    return "".join([*map(_block, arranged(transcript)), *ending])


def _block(block: Block) -> str:
    match block:
        case Step(call=call):
            title = call_parts(call, "title")[0] or call_gist(call) or call.name
            return _small(f"{title} ({call_summary(call) or call.state})")
        case Exhibits():
            return "".join(
                _verbatim(bundle_text(each.bundle)) for each in block.displays if not each.picture_type
            )
        case Answer():
            return f"\\medskip\n{_block(block.prose)}\\medskip\n"
        case Prose():
            text, is_json = block.shown()
            return (
                _verbatim(text)
                if is_json
                else _markdown(SyntaxTreeNode(markdown_parser().parse(plain(text))))
            )
        case Note():
            return _small(block.text)
    return ""


def _markdown(node: SyntaxTreeNode, depth: int = 0) -> str:
    match node.type:
        case "text":
            return _escaped(node.content)
        case "softbreak" | "hardbreak":
            return " "
        case "fence" | "code_block":
            return _verbatim(node.content)
        case kind if kind.startswith("math") and _SAFE_MATH.fullmatch(node.content.strip()):
            return f"${node.content.strip()}$" + "\n\n" * kind.startswith("math_block")
        case kind if kind.startswith(("math", "code")):
            return f"\\texttt{{{_escaped(' '.join(node.content.split()))}}}"
        case "table":
            rows = [
                [_markdown(cell) for cell in row.children] for part in node.children for row in part.children
            ]
            body = "\\\\\n".join(map(" & ".join, rows))
            return f"\\begin{{tabular}}{{{'l' * len(rows[0])}}}\n{body}\n\\end{{tabular}}\n\n"
    inner = "".join(_markdown(child, depth + 1) for child in node.children)
    return _WRAPPERS.get(node.type, "{}").format(inner) if depth <= MAX_DEPTH else inner


def _small(text: str) -> str:
    return (
        f"{{\\footnotesize {_escaped(' '.join(text.split()))}}}\\par\\vspace{{-\\parskip}}\n" if text else ""
    )


def _verbatim(text: str) -> str:
    inert = printed(text).replace("\\end", "\\ end")
    return f"\\begin{{verbatim}}\n{inert}\n\\end{{verbatim}}\n"


def _escaped(text: str) -> str:
    return plain(text).translate(_ESCAPES)
