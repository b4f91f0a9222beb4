"""What a long analysis sends: each turn prints 6,000 characters, and every other one draws a plot."""

import json
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks import peers
from benchmarks.contenders import MODEL, Bench
from benchmarks.report import Row, show
from tests.support.kernel import start_kernel
from tests.support.vendor import Call, Vendor

SHORT, LONG = 30, 300
UNTRIMMED = 556_000
"""Bytes of messages in the last request of 30 such turns, if nothing is trimmed."""
FACT = "Our financial year starts in February."
_PICTURE = re.compile(r"base64,[\w+/=]+")

_WORK = """
import base64, pathlib
png = pathlib.Path("plot.png").read_bytes()
def table(week):
    return "".join(f"{week:04} {row:04} {week * row % 9973:09}\\n" for row in range(300))
"""
# By environment. Each defines `ask`, with its library's defaults and its usual way to keep a conversation.
_AGENTS = {
    "kaji-nb": f"""
%load_ext kaji_nb
import kaji_nb
def report(week, plot):
    print(table(week), end="")
    if plot:
        display({{"image/png": base64.b64encode(png).decode()}}, raw=True)
def ask(prompt):
    kaji_nb.ask(prompt, model="openai:{MODEL}", allow="run_python")
""",
    "pydantic-ai": f"""
from pydantic_ai import Agent, BinaryContent
agent, history = Agent("openai-responses:{MODEL}"), []
def report(week, plot):
    return [table(week), BinaryContent(png, media_type="image/png")] if plot else table(week)
@agent.tool_plain
def run_python(code: str):
    return eval(code)
async def ask(prompt):
    history[:] = (await agent.run(prompt, message_history=history)).all_messages()
""",
    "openai-agents": f"""
from agents import Agent, Runner, SQLiteSession, ToolOutputImage, ToolOutputText, function_tool
def report(week, plot):
    picture = ToolOutputImage(image_url="data:image/png;base64," + base64.b64encode(png).decode())
    return [ToolOutputText(text=table(week)), picture] if plot else table(week)
@function_tool
def run_python(code: str):
    return eval(code)
agent, session = Agent(name="Analyst", model="{MODEL}", tools=[run_python]), SQLiteSession("one")
async def ask(prompt):
    await Runner.run(agent, prompt, session=session)
""",
}


@dataclass
class Meter:
    """Measures each request as the vendor gets it. Text is all of a request but its pictures."""

    largest: int = 0
    text: int = 0
    repeated: int = 0
    last: str = field(default="", repr=False)

    def __call__(self, body: dict[str, Any]) -> None:
        messages = json.dumps(body["input"], separators=(",", ":"))
        text = json.dumps([body.get("tools"), body.get("instructions")]) + _PICTURE.sub("", messages)
        same = len(self.last) - 1 if text.startswith(self.last[:-1]) else _shared_start(self.last, text)
        self.largest, self.last = max(self.largest, len(messages)), text
        self.text, self.repeated = self.text + len(text), self.repeated + max(same, 0)

    def figures(self) -> dict[str, float]:
        return {
            "largest request, kB of messages": self.largest / 1e3,
            "text that repeats the request before, %": 100 * self.repeated / self.text,
            "the first prompt's fact is still there": FACT in self.last,
        }


class MeteredVendor(Vendor):
    """It takes any request. The tests' vendor refuses fields that only the peers send."""

    def __init__(self) -> None:
        super().__init__()
        self.meter = Meter()

    def _refusal(self, wire: object, body: dict[str, Any]) -> None:
        self.meter(body)


def _shared_start(one: str, other: str) -> int:
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), 0)


def long_session(url: str, rounds: int) -> list[Row]:
    """Sizes do not vary, so there is one round."""
    short, long = {name: _measure(name) for name in _AGENTS}["kaji-nb"]
    rows = []
    for turns, figures, limit in ((SHORT, short, UNTRIMMED / 3e3), (LONG, long, 2 * UNTRIMMED / 3e3)):
        largest, repeated, has_fact = figures.values()
        rows += [
            Row(f"{turns} turns, the largest request", largest, round(limit), "kB"),
            Row(f"{turns} turns, text that does not repeat the request before", 100 - repeated, 15, "%"),
            Row(f"{turns} turns, facts of the first prompt that are lost", 1 - has_fact, 0, ""),
        ]
    return rows


def _measure(name: str) -> list[dict[str, float]]:
    found = []
    with MeteredVendor() as vendor, tempfile.TemporaryDirectory() as folder:
        _draw(Path(folder, "plot.png"))
        env = peers.variables(vendor.url) | vendor.env | {"KAJI_DATA_DIR": folder, "IPYTHONDIR": folder}
        python = () if name == "kaji-nb" else (peers.python_of(name),)
        with start_kernel(env, folder, *python) as kernel:
            bench = Bench(kernel)
            bench.run(_WORK + _AGENTS[name])
            for week in range(1, LONG + 1):
                vendor.answer(Call("run_python", {"code": f"report(week={week}, plot={week % 2 == 0})"}))
                vendor.answer(f"Sales in week {week} were steady. The north led, and returns stayed low.")
                prompt = f"{FACT * (week == 1)} How were the sales in week {week}, by region?".strip()
                bench.run(f"{'await ' * bool(python)}ask({prompt!r})")
                vendor.requests.clear()
                if week in (SHORT, LONG):
                    found.append(vendor.meter.figures())
                    show(f"{name}, {week} turns", found[-1])
    return found


def _draw(path: Path) -> None:
    figure = Figure()
    figure.subplots().plot(np.random.default_rng(0).normal(size=30).cumsum())
    figure.savefig(path, dpi=92)
    print(f"\nEach plot takes {path.stat().st_size * 4 // 3:,} bytes of a request.")
