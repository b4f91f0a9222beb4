"""A session as tables: a row for each turn, tool call or event."""

import json
from collections.abc import Iterable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from kaji_nb.core.errors import explain, usage
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.calls import LoggedCall, logged_calls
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
        raise usage(f"There is no table {of!r}", f"Use {', '.join(_COLUMNS)}.")
    library = library or ("polars" if find_spec("polars") and not find_spec("pandas") else "pandas")
    if library not in ("pandas", "polars") or not find_spec(library):
        raise usage(f"{library} is not at hand", "Install and name pandas or polars.")
    if of == "turns":
        withdrawn = withdrawals(events)
        rows = [{**turn_row(turn), "withdrawn": withdrawn.get(turn.id)} for turn in turns]
    elif of == "tool_calls":
        rows = [row for turn in turns for row in call_rows(turn)]
    else:
        rows = list(map(_event_row, events))
    module, table = import_module(library), {}
    make_column = _pandas_column if library == "pandas" else _polars_column
    for column in _COLUMNS[of].split():
        name, _, kind = column.partition(":")
        table[name] = make_column(module, kind or "text", [row.get(name) for row in rows])
    return module.DataFrame(table)


def withdrawals(events: Iterable[models.Event]) -> dict[str, str]:
    """Why each withdrawn turn left the conversation. An undo outweighs a rerun."""
    reasons: dict[str, str] = {}
    for event in events:
        if isinstance(event, ext.TurnsWithdrawn):
            reasons |= {id: event.reason for id in event.turn_ids if reasons.get(id) != "undo"}
    return reasons


def turn_row(turn: Turn) -> Row:
    """Tokens and cost include those of subagents. The rest is the turn's own."""
    own = [event for event in turn.events if not event.parent]
    calls, used = [call for call in logged_calls(turn.events) if not call.request.parent], turn.usage
    about = next((e.notes for e in own if isinstance(e, models.UserMessage)), models.PromptNotes())
    times = [event.timestamp for event in own if event.timestamp]
    return {
        "session": turn.session_id,
        "turn_id": turn.id,
        "prompt": turn.prompt,
        "text": next((e.content for e in reversed(own) if isinstance(e, models.MessageCompleted)), ""),
        "status": turn.status,
        "error": next((event.error for event in own if isinstance(event, models.TurnFailed)), None),
        "model": about.model or None,
        "started": times[0] if times else None,
        "seconds": round(times[-1] - times[0], 3) if times else None,
        "requests": sum(isinstance(event, ext.ResponseEnded) for event in own),
        "tool_calls": len(calls),
        "failed_calls": sum(call.status == "failed" for call in calls),
        **{f"{name}_tokens": getattr(used, name, None) for name in ext.Usage.model_fields},
        "cost": turn.cost,
        "inherited": about.inherited,
    }


def call_rows(turn: Turn) -> list[Row]:
    return [_call_row(turn, call) for call in logged_calls(turn.events)]


def _call_row(turn: Turn, call: LoggedCall) -> Row:
    start, completed = call.first(models.CallStarted), call.first(models.CallCompleted)
    failed = call.first(models.CallFailed)
    end = call.first(ext.CallFinished) or completed or failed
    problem = failed and (failed.notes.detail or explain(failed.error, failed.notes.feedback))
    rejected = "rejected" if call.first(models.ApprovalRejected) else None
    started = start.timestamp if start else 0
    return {
        "session": turn.session_id,
        "turn_id": turn.id,
        "id": call.request.tool_call_id,
        "parent": call.request.parent or None,
        "name": call.request.tool_name,
        "arguments": call.arguments,
        "status": call.status,
        "result": completed.result if completed else problem,
        "error_code": failed and failed.error_code,
        "approval": "approved" if call.first(models.ApprovalApproved) else rejected,
        "started": started or None,
        "seconds": round(end.timestamp - started, 3) if started and end else None,
    }


def _event_row(event: models.Event) -> Row:
    return {
        "session": event.session_id,
        "turn_id": event.turn_id,
        "sequence": event.sequence,
        "time": event.timestamp or None,
        "type": event.type,
        "parent": event.parent or None,
        "data": {name: value for name, value in event.to_json().items() if name not in _ENVELOPE},
    }


def _pandas_column(pd: Any, kind: str, values: list[Any]) -> Any:
    if kind == "json":
        values = json.loads(json.dumps(values))  # Copied, so that no change to the frame reaches the log.
    series = pd.Series(values, dtype=_TYPES[kind][0])
    if kind != "time":
        return series
    return pd.to_datetime((series * 1000).round(), unit="ms", utc=True, errors="coerce").dt.as_unit("ms")


def _polars_column(pl: Any, kind: str, values: list[Any]) -> Any:
    if kind == "json":
        values = [v if isinstance(v, str | None) else json.dumps(v, ensure_ascii=False) for v in values]
    series = pl.Series(values, dtype=getattr(pl, _TYPES[kind][1]))
    return (series * 1000).round().cast(pl.Datetime("ms", "UTC")) if kind == "time" else series
