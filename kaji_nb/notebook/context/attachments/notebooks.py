"""A notebook as its cells: every source, and the text of the outputs."""

from typing import Any

from kaji_nb.core.decoding import decode_json
from kaji_nb.core.secrets import Secrets
from kaji_nb.formats import ipynb
from kaji_nb.notebook.context.cells import EMBEDDED, fair_share
from kaji_nb.notebook.values.text import excerpt


def notebook_text(data: bytes, room: int, secrets: Secrets) -> str:
    """Long outputs give way first, so that the last cell is reached."""
    cells = ipynb.parse(decode_json(data))["cells"]
    sources = [EMBEDDED.sub(r"\1", _joined(cell.get("source", ""))) for cell in cells]
    outputs = ["\n".join(filter(None, map(_output, cell.get("outputs", ())))) for cell in cells]
    spare = room - sum(len(source) + 40 for source in sources)
    share = fair_share([len(output) for output in outputs if output], max(spare, 0), least=0)
    parts = []
    for number, (cell, source, output) in enumerate(zip(cells, sources, outputs, strict=True), 1):
        shown = secrets.mask(source.replace("\r\n", "\n").strip("\n"), code=cell["cell_type"] == "code")
        if output:
            cut = share < min(len(output), 80)
            shown += "\nOutput:\n" + ("[left out]" if cut else excerpt(output, share, secrets.about(source)))
        parts.append(f"[Cell {number}, {cell['cell_type']}]\n{shown}")
    return "\n\n".join(parts)


def _output(output: dict[str, Any]) -> str:
    if output.get("output_type") == "error":
        return f"{output.get('ename')}: {output.get('evalue')}"
    data = output.get("data", {})
    text = _joined(output.get("text") or data.get("text/markdown") or data.get("text/plain", ""))
    picture = " [a picture, not sent]" * any(kind.startswith("image/") for kind in data)
    return (EMBEDDED.sub(r"\1", text).rstrip() + picture).lstrip("\n")


def _joined(text: Any) -> str:
    return "".join(map(str, text)) if isinstance(text, list) else str(text)
