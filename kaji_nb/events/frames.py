"""A session as tables: a row for each turn, tool call or event."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from kaji_nb.core.errors import KajiError, explain
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.turn import Turn

Row = dict[str, Any]

_TYPES = {
    "text": ("string", "String"),
    "count": ("Int64", "Int64"),
    "number": ("float64", "Float64"),
    "flag": ("bool", "Boolean"),
    "time": ("float64", "Float64"),
    "json": ("object", "String"),
}
"""In pandas and in polars. They are fixed, so that the frames of many logs can be joined, empty ones too."""
_COLUMNS = {
    "turns": """session turn_id prompt text status error model started:time seconds:number requests:count
        tool_calls:count failed_calls:count input_tokens:count output_tokens:count cache_read_tokens:count
        cache_write_tokens:count cost:number withdrawn inherited:flag""",
    "tool_calls": """session turn_id id parent name arguments:json status result:json error_code approval
        started:time seconds:number""",
    "events": "session turn_id sequence:count time:time type parent data:json",
}
_ENVELOPE = {"id", "type", "version", "timestamp", "session_id", "turn_id", "sequence"}


def to_frame(of: str, library: str | None, turns: Sequence[Turn], events: Sequence[models.Event]) -> Any:
    if of not in _COLUMNS:
        raise KajiError("INVALID_USAGE", f"There is no table {of!r}", hint=f"Use {', '.join(_COLUMNS)}.")
    library = library or ("polars" if find_spec("polars") and not find_spec("pandas") else "pandas")
    if library not in _BUILDERS or not find_spec(library):
        raise KajiError(
            "INVALID_USAGE", f"{library} is not at hand", hint="Install and name pandas or polars."
        )
    if of == "turns":
        withdrawn = withdrawals(events)
        rows = [{**turn_row(turn), "withdrawn": withdrawn.get(turn.id)} for turn in turns]
    elif of == "tool_calls":
        rows = [row for turn in turns for row in call_rows(turn)]
    else:
        rows = list(map(_event_row, events))
    columns = (column.partition(":") for column in _COLUMNS[of].split())
    table = {name: (kind or "text", [row.get(name) for row in rows]) for name, _, kind in columns}
    return _BUILDERS[library](import_module(library), table)


def withdrawals(events: Iterable[models.Event]) -> dict[str, str]:
    """Why each withdrawn turn left the conversation. An undo outweighs a rerun."""
    reasons: dict[str, str] = {}
    for event in events:
        if isinstance(event, ext.TurnsWithdrawn):
            reasons |= {id: event.reason for id in event.turn_ids if reasons.get(id) != "undo"}
    return reasons


def turn_row(turn: Turn) -> Row:
    """Tokens and cost include those of subagents. The rest is the turn's own."""
    own = [event for event in turn.events if "parent" not in event.metadata]
    calls, usage = [call for call in call_rows(turn) if not call["parent"]], turn.usage
    about = next((event.metadata for event in own if isinstance(event, models.UserMessage)), {})
    times = [event.timestamp for event in own if event.timestamp]
    return {
        "session": turn.session_id,
        "turn_id": turn.id,
        "prompt": turn.prompt,
        "text": next((e.content for e in reversed(own) if isinstance(e, models.MessageCompleted)), ""),
        "status": turn.status,
        "error": next((event.error for event in own if isinstance(event, models.TurnFailed)), None),
        "model": str(about["model"]) if about.get("model") else None,
        "started": times[0] if times else None,
        "seconds": round(times[-1] - times[0], 3) if times else None,
        "requests": sum(isinstance(event, ext.ResponseEnded) for event in own),
        "tool_calls": len(calls),
        "failed_calls": sum(call["status"] == "failed" for call in calls),
        **{f"{name}_tokens": getattr(usage, name, None) for name in ext.Usage.model_fields},
        "cost": turn.cost,
        "inherited": bool(about.get("inherited")),
    }


def call_rows(turn: Turn) -> Iterator[Row]:
    calls: dict[str, Row] = {}
    for event in turn.events:
        if isinstance(event, models.CallRequested):
            calls[event.tool_call_id] = {
                "session": turn.session_id,
                "turn_id": turn.id,
                "id": event.tool_call_id,
                "parent": _parent(event),
                "name": event.tool_name,
                "arguments": event.tool_args,
                "status": "waiting",
                **dict.fromkeys(("result", "error_code", "approval", "started", "seconds")),
            }
        elif isinstance(event, models.ToolEvent) and event.tool_call_id in calls:
            _follow(calls[event.tool_call_id], event)
    return iter(calls.values())


def _follow(call: Row, event: models.ToolEvent) -> None:
    match event:
        case models.ApprovalApproved():
            call.update(approval="approved", arguments=event.metadata.get("arguments", call["arguments"]))
        case models.ApprovalRejected():
            call["approval"] = "rejected"
        case models.CallStarted():
            call["started"] = event.timestamp or None
        case models.CallCompleted():
            call.update(
                status="failed" if event.metadata.get("is_error") else "completed", result=event.result
            )
        case models.CallFailed(error_code=code):
            refused = (code or "").startswith(("APPROVAL_", "TOOL_NOT_ALLOWED"))
            status = "rejected" if refused else "cancelled" if code == "TOOL_CANCELLED" else "failed"
            problem = event.metadata.get("detail") or explain(event.error, event.metadata.get("feedback", ""))
            call.update(status=status, result=problem, error_code=code)
    ends = isinstance(event, ext.CallFinished | models.CallCompleted | models.CallFailed)
    if ends and call["started"] and call["seconds"] is None:
        call["seconds"] = round(event.timestamp - call["started"], 3)


def _event_row(event: models.Event) -> Row:
    return {
        "session": event.session_id,
        "turn_id": event.turn_id,
        "sequence": event.sequence,
        "time": event.timestamp or None,
        "type": event.type,
        "parent": _parent(event),
        "data": {name: value for name, value in event.to_json().items() if name not in _ENVELOPE},
    }


def _parent(event: models.Event) -> str | None:
    return str(event.metadata["parent"]) if "parent" in event.metadata else None


def _in_pandas(pd: Any, table: dict[str, tuple[str, list[Any]]]) -> Any:
    def column(kind: str, values: list[Any]) -> Any:
        # Copied, so that no change to the frame reaches the log.
        series = pd.Series(
            json.loads(json.dumps(values)) if kind == "json" else values, dtype=_TYPES[kind][0]
        )
        if kind != "time":
            return series
        return pd.to_datetime((series * 1000).round(), unit="ms", utc=True, errors="coerce").dt.as_unit("ms")

    return pd.DataFrame({name: column(*held) for name, held in table.items()})


def _in_polars(pl: Any, table: dict[str, tuple[str, list[Any]]]) -> Any:
    def column(kind: str, values: list[Any]) -> Any:
        if kind == "json":
            values = [v if isinstance(v, str | None) else json.dumps(v, ensure_ascii=False) for v in values]
        series = pl.Series(values, dtype=getattr(pl, _TYPES[kind][1]))
        return (series * 1000).round().cast(pl.Datetime("ms", "UTC")) if kind == "time" else series

    return pl.DataFrame({name: column(*held) for name, held in table.items()})


_BUILDERS: dict[str, Callable[[Any, dict[str, tuple[str, list[Any]]]], Any]] = {
    "pandas": _in_pandas,
    "polars": _in_polars,
}
