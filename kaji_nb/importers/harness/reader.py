"""Each kind of row, and the events that it becomes."""

from collections import Counter
from collections.abc import Callable, Iterator

from kaji_nb.core.errors import KajiError
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.formats import limits
from kaji_nb.formats.source import Warn
from kaji_nb.importers.harness import shapes
from kaji_nb.importers.harness.calls import Calls
from kaji_nb.importers.harness.event_buffer import EventBuffer
from kaji_nb.importers.harness.log_tree import LogNode, LogTree
from kaji_nb.importers.harness.response import Responses
from kaji_nb.importers.harness.rows import Row, read_rows
from kaji_nb.importers.harness.shapes import as_count, as_list, as_object, as_text
from kaji_nb.importers.harness.turns import Turns

NEWEST_VERSION = 4
_OLD_NAMES = {
    **{f"compact/{name}": f"compaction/{name}" for name in ("start", "summary", "end", "prune")},
    "tool/code-dispatch-start": "tool/ptc-dispatch-start",
    "tool/code-dispatch": "tool/ptc-dispatch",
}
_WORK = {
    *shapes.PACKED,
    *("assistant/chunk", "assistant/message", "assistant/attempt", "llm/retry"),
    *("tool/call", "tool/ptc-dispatch-start", "tool/ptc-dispatch"),
}
_SHOWN_RAW = (
    "hook/",
    "goal/",
    "plan/",
    "tool-workflow/",
    "subagent/",
    "approval/",
    "tool/result",
    "tool/ptc-",
)
_BOOKKEEPING = {
    *("agent/inbox/spliced", "session/end-seed", "subagent/descriptor", "compaction/start", "compaction/end"),
    *("step/end", "permission/preset", "sandbox/mode", "approval/policy"),
}
_TICKS = {"completed": "☑", "in_progress": "▸"}


def read(tree: LogTree, warn: Warn, advance: Callable[[int], object]) -> Iterator[models.Event]:
    """A session's events, with those of its subagents inside the calls that started them."""
    root = next(iter(tree.children))

    def read_one(node: LogNode, out: EventBuffer) -> Iterator[models.Event]:
        where = f"{node.log.source.name}: " if len(tree.children) > 1 else ""
        try:
            yield from _Reader(node, out, lambda text: warn(where + text)).events(advance)
        except KajiError as error:
            if error.path:  # A subagent's log has already been named.
                raise
            raise KajiError(
                "INVALID_LOG", where + error.message, hint=error.hint, path=where or None
            ) from None

    yield models.SessionCreated(session_id=root.id)
    yield from read_one(LogNode(root, tree, read_one), EventBuffer(root.id))


class _Reader:
    def __init__(self, node: LogNode, out: EventBuffer, warn: Warn) -> None:
        self._node, self._out, self._warn = node, out, warn
        self._responses = Responses(out, framed=not out.parent)
        self._calls = Calls(out, node)
        self._turns = Turns(out, node, self._responses, self._calls)
        self._unknown: Counter[str] = Counter()
        self._position = self._offset = 0
        self._is_in_order = True
        self._previous = ""

    def events(self, advance: Callable[[int], object]) -> Iterator[models.Event]:
        log = self._node.log

        def on_read(size: int) -> None:
            advance(size)
            self._responses.earn(size)

        if as_count(log.header.get("version")) > NEWEST_VERSION:
            self._warn(
                f"Version {log.header['version']} is newer than {NEWEST_VERSION}, and was read like it."
            )
        for count, (line, row) in enumerate(read_rows(log.source.lines(self._warn, on_read), self._warn)):
            if row["type"] == "session":
                if count:
                    raise limits.damaged(f"Another session begins at line {line:,}")
                continue
            sequence = self._follow(row, line)
            if not (self._turns.is_inherited and self._out.parent):  # The parent shows these itself.
                self._apply(_OLD_NAMES.get(row["type"]) or row["type"], row, sequence)
                yield from self._out.take()
        self._turns.finish()
        self._node.show_rest(self._out)
        yield from self._out.take()
        if self._unknown:
            names = ", ".join(name[:60] for name, _ in self._unknown.most_common(5))
            self._warn(f"Unknown events are shown raw: {names}. The log may not be fit to resume.")

    def _follow(self, row: Row, line: int) -> int:
        """Keep time and count. Fixtures have neither, and the numbers of a trace mean nothing."""
        out, log, expected = self._out, self._node.log, self._position + self._offset
        out.now = max(out.now, shapes.moment(row.get("time") or row.get("time0")))
        sequence = row.get("seq", row.get("seq0"))
        if not isinstance(sequence, int):
            sequence = expected
        if sequence != expected and log.header and self._is_in_order:
            self._warn(f"Events are missing or repeated at line {line:,}: number {expected:,} was due.")
            self._is_in_order = False
        self._turns.is_inherited = self._position < log.inherited
        self._offset = sequence - self._position
        self._position += shapes.width(row)
        return sequence

    def _apply(self, kind: str, row: Row, sequence: int) -> None:
        data, message = shapes.data_of(row), shapes.message_of(row)
        if kind != "approval/asked" and not kind.startswith("hook/"):
            self._calls.start()
        if "surfaceOp" in row:
            if not shapes.replaces(row):
                self._turns.note_message(sequence)
            elif kind in ("tool/result", "assistant/message"):
                return
        if kind in _WORK and (self._turns.is_open or not kind.startswith("tool/ptc")):
            self._work(kind, data, message)
        elif not self._converse(kind, row, data, message) and not self._remark(kind, data, message):
            if not (kind.startswith(_SHOWN_RAW) or row.get("ignorable")):
                self._unknown[kind] += 1
            self._turns.remark(
                ext.UnknownEvent, type=f"harness.{kind}", data=shapes.storable(row.get("data"))
            )
        self._previous = kind

    def _work(self, kind: str, data: Row, message: Row) -> None:
        responses, calls = self._responses, self._calls
        if kind == "assistant/message":
            responses.name_model(as_object(data.get("provenance")) or as_object(message.get("source")))
        if not kind.startswith("tool/"):
            calls.abandon_overdue()
        self._turns.activate()
        match kind:
            case "assistant/chunk":
                responses.chunk(as_object(data.get("chunk")))
            case "assistant/attempt":
                responses.stream(data.get("stream"))
            case "assistant/message":
                responses.message(data, message)
                for block in shapes.blocks(message.get("content"), "tool-call"):
                    calls.announce(as_text(block.get("id")), block)
            case "llm/retry":
                reason = as_text(as_object(data.get("failure")).get("message")) or "The request failed"
                responses.retry(reason, as_count(data.get("retry")) or 1, shapes.seconds(data.get("delayMs")))
                self._out.add(ext.Notice, text=f"{reason.rstrip('.')}. The request was sent again.")
            case "tool/call":
                responses.settle()
                calls.dispatch(as_text(data.get("callId")), data)
            case "tool/ptc-dispatch-start" | "tool/ptc-dispatch":
                calls.nested(data, ended=kind == "tool/ptc-dispatch")
            case _:
                responses.packed(kind, data, self._out.now)

    def _converse(self, kind: str, row: Row, data: Row, message: Row) -> bool:
        turns, responses = self._turns, self._responses
        match kind:
            case "turn/start":
                turns.begin(announced=True)
            case "turn/end":
                turns.end(data.get("reason"))
            case "step/start":
                responses.conclude(is_whole=not self._node.log.header)
                self._calls.begin_step()
                responses.requested = self._out.now
            case "request/header" | "request/context":
                header = as_object(data.get("header")) or data
                responses.name_model(as_object(header.get("config")) or header)
            case "tool/result":
                logged, result = shapes.result_of(row)
                if logged not in self._calls.open:
                    return False
                self._calls.finish(logged, result, data)
                responses.requested = self._out.now
            case "approval/asked":
                return self._calls.ask(data)
            case "approval/decided":
                return self._calls.decide(data)
            case _ if shapes.is_human(row):
                turns.hear(shapes.words(message.get("content")), steers=kind == "steering/message")
            case "user/message" if shapes.replaces(row) and self._previous == "compaction/summary":
                pass  # It wraps the summary that was just shown.
            case "user/message" | "steering/message" | "context/message":
                turns.inject(_source(message), shapes.words(message.get("content")), not shapes.replaces(row))
            case _:
                return False
        return True

    def _remark(self, kind: str, data: Row, message: Row) -> bool:
        """Whether the row stands beside the conversation, as a title or a list of things to do does."""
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
                if not self._out.parent:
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


def _source(message: Row) -> str:
    source = message.get("source")
    return as_text(as_object(source).get("plugin")) or shapes.kind_of(source)
