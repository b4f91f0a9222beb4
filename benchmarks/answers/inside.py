"""The kernel's side: the two contenders, and what is noted of each turn."""

import contextlib
import io
import json
import sys
import traceback
from pathlib import Path

from IPython import get_ipython

import kaji_nb
from kaji_nb.events.extensions import OutputDisplayed
from kaji_nb.events.models import ReasoningStarted
from kaji_nb.runtime.history import History

MAX_STEPS = 6

_bare_agents: dict[str, kaji_nb.Agent] = {}
_frames: dict = {}
_bare_plots: dict[str, int] = {}


def keep_frames() -> None:
    names = get_ipython().user_ns
    _frames.clear()
    _frames.update(
        {name: value.copy() for name, value in names.items() if type(value).__name__ == "DataFrame"}
    )


def _is_intact(name: str) -> bool:
    """It has the rows and values that it had. New columns do no harm."""
    try:
        return get_ipython().user_ns[name][_frames[name].columns].equals(_frames[name])
    except Exception:
        return False


def bare_turn(model: str, prompt: str, session: str) -> None:
    """The same model with one plain tool and the names of the columns: no examples, values or hints."""
    names = get_ipython().user_ns

    @kaji_nb.tool(risk="read")
    def run_python(code: str) -> str:
        """Run Python code, and return what it prints."""
        with contextlib.redirect_stdout(printed := io.StringIO()):
            try:
                exec(code, names)
            except Exception as error:
                print(*traceback.format_exception_only(error))
        return printed.getvalue()[-1_000:]

    if session not in _bare_agents:
        frames = {name: list(frame.columns[:40]) for name, frame in _frames.items()}
        system = f"Answer by running Python. These data frames are loaded, with these columns: {frames}"
        agent = kaji_nb.Agent(model, system=system, tools=[run_python], max_steps=MAX_STEPS)
        # Else the runtime would send a small model back for an unchecked number.
        agent._runtime._has_guessed = lambda *_: False
        _bare_agents[session] = agent
    _bare_agents[session].run(prompt, session=session, timeout=3_000)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        _bare_plots[session] = len(pyplot.get_fignums())


def note(target: str, session: str, check: str) -> None:
    """Write what came of the session's last turn."""
    bare = _bare_agents.pop(session, None)
    turn = (bare or kaji_nb).session(session).turns[-1]
    shown = [event.data for event in turn.events if isinstance(event, OutputDisplayed)]
    facts = {"calls": len(turn.tool_calls), "plots": sum("image/png" in data for data in shown)}
    facts["plots"] += _bare_plots.pop(session, 0)
    facts["code"] = str([call.arguments for call in turn.tool_calls])
    facts["intact"] = all(map(_is_intact, _frames))
    try:
        holds = bool(eval(check, get_ipython().user_ns | facts))
    except Exception:
        holds = False
    messages = History(turn.events).messages
    outcome = {
        "answer": turn.value or "",
        "holds": holds,
        "intact": facts["intact"],
        "steps": sum(isinstance(event, ReasoningStarted) for event in turn.events),
        "tokens_in": turn.usage.input if turn.usage else 0,
        "tokens_out": turn.usage.output if turn.usage else 0,
        "tokens_cached": turn.usage.cache_read if turn.usage else 0,
        "unchecked": turn.unchecked,
        "transcript": [
            {"role": m.role, "text": m.content, "calls": [call.arguments for call in m.tool_calls]}
            for m in messages
        ],
    }
    Path(target).write_text(json.dumps(outcome), encoding="utf-8")
