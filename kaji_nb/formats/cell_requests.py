"""Answers to a kernel's requests for cells, from a notebook in memory. A page gives the same ones.

docs/contributing/cell-requests.md describes them.
"""

from collections.abc import Mapping
from typing import Any

TARGET = "kaji.cells"

Json = dict[str, Any]


def answer(cells: list[Json], request: Json, queued: Mapping[str, str] = {}) -> Json:
    """`cells` are of nbformat and have ids. They are changed in place."""
    ids = [cell["id"] for cell in cells]
    match request:
        case {"op": "list"}:
            return {"result": [listed(cell, queued.get(cell["id"], "")) for cell in cells]}
        case {"op": "insert", "after": after, "cells": new}:
            at = 0 if after is None else ids.index(after) + 1 if after in ids else len(ids)
            cells[at:at] = [_stored(cell) for cell in new if cell["id"] not in ids]
        case {"cell": id} if id not in ids:
            return {"error": "missing"}
        case {"op": "get", "cell": id}:
            cell = cells[ids.index(id)]
            return {"result": {**cell, "source": joined(cell.get("source", ""))}}
        case {"op": "update", "cell": id, "expected": expected, "changes": changes}:
            cell = cells[ids.index(id)]
            if joined(cell.get("source", "")) not in (expected, changes.get("source")):
                return {"error": "changed"}
            names = ("source", "outputs", "execution_count") if cell["cell_type"] == "code" else ("source",)
            cell.update({name: changes[name] for name in names if name in changes})
        case {"op": "replace", "cell": id, "expected": expected, "cells": new}:
            if joined(cells[at := ids.index(id)].get("source", "")) != expected:
                return {"error": "changed"}
            cells[at : at + 1] = map(_stored, new)
        case _:
            return {"error": "it does not know this request"}
    return {"result": None}


def listed(cell: Json, queued: str = "") -> Json:
    errors = [output for output in cell.get("outputs", ()) if output.get("output_type") == "error"]
    return {
        "id": cell["id"],
        "cell_type": cell["cell_type"],
        "source": joined(cell.get("source", "")),
        "execution_count": cell.get("execution_count"),
        "error": f"{errors[-1].get('ename')}: {errors[-1].get('evalue')}"[:500] if errors else "",
        "queued": queued,
    }


def joined(text: Any) -> str:
    """A file may hold a text as a list of its lines."""
    return "".join(map(str, text)) if isinstance(text, list) else str(text)


def _stored(cell: Json) -> Json:
    """Only a page keeps trust in a cell's metadata."""
    metadata = {name: value for name, value in cell.get("metadata", {}).items() if name != "trusted"}
    return {**cell, "metadata": metadata}
