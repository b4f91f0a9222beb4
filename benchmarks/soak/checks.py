"""The requirements. Each compares the kernel with what the driver itself sent, clicked or counted."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from benchmarks.soak.script import Job
from tests.support.kernel import WIDGET_VIEW, Cell

Event = dict[str, Any]

MEMORY_PER_LOG_BYTE = 6
MEMORY_ALLOWANCE = 20e6
"""Bytes for the copies of undo, for what is cached on first use, and for what the allocator holds on to."""
POOLED_THREADS = 4
"""ipykernel opens one file for each."""
POOLED_SOCKETS = 1


class Broken(Exception):
    """Its text begins with the requirement."""


def require(holds: object, requirement: str, detail: object) -> None:
    if not holds:
        raise Broken(f"{requirement}: {detail}")


class Log:
    """The session's log, as the driver has read it so far."""

    def __init__(self) -> None:
        self.count = self.size = 0
        self.digest = hashlib.sha256()

    def extend(self, lines: list[str]) -> list[Event]:
        events = [json.loads(line) for line in lines]
        due = list(range(self.count + 1, self.count + len(lines) + 1))
        self.digest.update(data := "".join(lines).encode())
        self.count, self.size = self.count + len(lines), self.size + len(data)
        _kept([event["sequence"] for event in events] == due, "the sequence numbers have a gap")
        return events


def check_events(job: Job, events: list[Event]) -> str:
    """The new events are one whole turn, with all that the model sent. Gives the turn's status."""
    events = [event for event in events if event["turn_id"]]
    if not events:
        return "unstarted"
    _kept(len({event["turn_id"] for event in events}) == 1, "an event came after its turn had ended")
    _kept(_of(events, "agent.turn.ended") == events[-1:], "the turn does not close with its one ending")
    status = events[-1]["status"]
    ids = Counter(event["tool_call_id"] for event in _of(events, "tool.call.requested"))
    ends = Counter(event["tool_call_id"] for event in _of(events, "tool.call.completed", "tool.call.failed"))
    _kept(ids == ends and set(ids.values()) <= {1}, f"the calls {ids} have the results {ends}")
    asked, decided = _of(events, "tool.approval.requested"), "tool.approval.approved tool.approval.rejected"
    _kept(len(asked) == len(_of(events, *decided.split())), "an approval has no decision, or two")
    for kind, field, sent in (
        ("user.message", "content", [job.prompt]),
        ("agent.message.completed", "content", job.messages),
        ("tool.call.requested", "tool_args", [call.arguments for call in job.calls]),
    ):
        logged = [event[field] for event in _of(events, kind)]
        due = sent if status == "completed" else sent[: len(logged)]
        _kept(logged == due, f"{due} was sent, and {logged} logged")
    if "replayed" not in next(iter(_of(events, "user.message")), {}).get("metadata", {}):
        _check_deltas(events)
    return status


def check_card(cell: Cell, events: list[Event]) -> None:
    """The page got every drawing, and what stays in the cell has all that was said."""
    contents = [message["content"]["data"].get("content", {}) for message in cell.sent("comm_msg")]
    serials = [content["serial"] for content in contents if "serial" in content]
    _kept(serials == list(range(1, len(serials) + 1)), f"the page got the drawings {serials}")
    for event in _of(events, "agent.message.completed", "agent.response.ended"):
        said = event.get("content") or event.get("partial") or ""
        _kept(said.strip() in cell.text, f"the saved card lacks {said!r}")
    _kept(not any(WIDGET_VIEW in output.get("data", ()) for output in cell.outputs), "no card was saved")
    noise = [output["text"] for output in cell.outputs if output.get("name") == "stderr"]
    require(not noise, "stray error", "".join(noise))


def check_calls(job: Job, ran: list[str], all_due: bool) -> None:
    marks = Counter(ran)
    require(marks <= job.approved, "unapproved call", f"{ran} ran, and {list(job.approved)} could")
    _kept(marks == job.approved or not all_due, f"{list(job.approved)} was approved, and {ran} ran")


def check_memory(grown: int, log_size: int) -> None:
    limit = MEMORY_ALLOWANCE + MEMORY_PER_LOG_BYTE * log_size
    require(grown <= limit, "memory", f"it grew by {grown:,} bytes, for a log of {log_size:,}")


@dataclass(frozen=True)
class Census:
    threads: list[str]
    comms: int
    sockets: int
    other_files: int
    processes: list[int]

    def __str__(self) -> str:
        files = f"{self.sockets} sockets, {self.other_files} other open files"
        return f"{len(self.threads)} threads, {self.comms} comms, {files}, {len(self.processes)} children"

    def leak(self, baseline: "Census") -> str:
        """What has been added since `baseline`, beyond idle workers and a connection that is kept alive."""
        pool = Counter({"AnyIO worker thread": POOLED_THREADS})
        if threads := Counter(self.threads) - (Counter(baseline.threads) | pool):
            return f"leaked thread: {list(threads.elements())}"
        for kind, more in (
            ("comm", self.comms - baseline.comms),
            ("socket", self.sockets - baseline.sockets - POOLED_SOCKETS),
            ("file", self.other_files - baseline.other_files - POOLED_THREADS),
            ("process", len({*self.processes} - {*baseline.processes})),
        ):
            if more > 0:
                return f"leaked {kind}: {self}, and at the start {baseline}"
        return ""


def _check_deltas(events: list[Event]) -> None:
    streamed = whole = ""
    for event in events:
        match event["type"]:
            case "agent.message.delta":
                streamed += event["delta"]
            case "agent.request.retrying":
                streamed = ""
            case "agent.message.completed":
                whole = event["content"]
            case "agent.response.ended":
                whole = whole or event["partial"] or ""
                _kept(streamed == whole, f"the deltas are {streamed!r}, and the message {whole!r}")
                streamed = whole = ""
    _kept(not streamed, "a response has no ending")


def _of(events: list[Event], *kinds: str) -> list[Event]:
    return [event for event in events if event["type"] in kinds]


def _kept(holds: object, detail: str) -> None:
    require(holds, "lost event", detail)
