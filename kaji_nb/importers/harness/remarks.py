"""Rows that stand beside the conversation: system prompts, compaction, titles, todos and commands."""

from kaji_nb.events import extensions as ext
from kaji_nb.importers.harness import shapes
from kaji_nb.importers.harness.response import Responses
from kaji_nb.importers.harness.rows import Row
from kaji_nb.importers.harness.shapes import as_count, as_list, as_object, as_text
from kaji_nb.importers.harness.turns import Turns

_BOOKKEEPING = {
    *("agent/inbox/spliced", "session/end-seed", "subagent/descriptor", "compaction/start", "compaction/end"),
    *("step/end", "permission/preset", "sandbox/mode", "approval/policy"),
}
_TICKS = {"completed": "☑", "in_progress": "▸"}


class Remarks:
    def __init__(self, turns: Turns, responses: Responses, is_subagent: bool) -> None:
        self._turns, self._responses, self._is_subagent = turns, responses, is_subagent

    def take(self, kind: str, data: Row, message: Row) -> bool:
        """Whether the row is one of these."""
        turns, remark = self._turns, self._turns.remark
        match kind:
            case "system/message" | "developer/message":
                label = "System prompt" if kind == "system/message" else "Developer message"
                remark(ext.Annotated, label=label, text=shapes.words(message.get("content")))
            case "compaction/summary":
                turns.defer(lambda: self._responses.summarised(data), turns.is_active)
                shadowed, tokens = as_list(data.get("shadowedSeqs")), as_count(data.get("shadowedTokenCount"))
                turns.compact(shapes.words(data.get("summary")), shadowed, tokens)
            case "compaction/end" if data.get("error"):
                remark(ext.Notice, text=f"Compaction failed: {data['error']}", warning=True)
            case "compaction/prune":
                remark(ext.Notice, text="Older tool output was shortened for the model.")
            case "session/title":
                if not self._is_subagent:
                    remark(ext.SessionTitled, title=as_text(data.get("title")))
            case "todo/write":
                lines = [_todo(as_object(todo)) for todo in as_list(data.get("todos"))]
                done = f"{sum(line.startswith('☑') for line in lines)} of {len(lines)} done"
                remark(ext.Annotated, label="To do", detail=done, text="\n".join(lines), replaces=True)
            case "command/run":
                name, arguments = as_text(data.get("name")), as_text(data.get("args")).strip()
                remark(ext.Notice, text=f"/{name} {arguments}".strip())
            case "command/done":
                if text := as_text(data.get("text")):
                    remark(ext.Notice, text=text, warning=data.get("kind") == "error")
            case _:
                return kind in _BOOKKEEPING
        return True


def _todo(todo: Row) -> str:
    return f"{_TICKS.get(as_text(todo.get('status')), '☐')} {as_text(todo.get('content'))}"
