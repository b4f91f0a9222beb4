"""Each contender as its own manual has it, typed into a real kernel in its own environment."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import peers
from tests.support.kernel import Cell, Kernel, start_kernel

MODEL = "gpt-5.4-mini"
_ADD = '''
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''


@dataclass(frozen=True)
class Contender:
    """Source code. `ask` streams an answer to `prompt` in a new conversation, into `answer` or the cell."""

    name: str
    environment: str
    load: str
    ask: str
    equip: str = ""
    """Gives the agent the tool `add`."""
    ask_whole: str = ""
    """`ask` without streaming, where there is a choice."""


KAJI_MAGIC = Contender(
    "%%kaji",
    "kaji-nb",
    load="%load_ext kaji_nb",
    ask=f"""
options = f"-m openai-chat:{MODEL} -s {{name}} --allow run_python"
get_ipython().run_cell_magic("kaji", options, prompt)
""",
)
KAJI_AGENT = Contender(
    "kaji_nb.Agent",
    "kaji-nb",
    load=f"import kaji_nb\nagent = kaji_nb.Agent('openai-chat:{MODEL}')",
    ask="answer = (await agent.turn(prompt, session=name)).text",
    equip=f"""
@kaji_nb.tool(risk="read"){_ADD}
agent = kaji_nb.Agent("openai-chat:{MODEL}", tools=[add], max_steps=25)
unstreamed = kaji_nb.Agent("openai-chat:{MODEL}", tools=[add], max_steps=25, stream=False)
""",
    ask_whole="answer = (await unstreamed.turn(prompt, session=name)).text",
)
MAGICS = [
    Contender(
        "jupyter-ai-magics",
        "jupyter-ai-magics",
        load="%load_ext jupyter_ai_magics",
        ask=f"display(get_ipython().run_cell_magic('ai', 'openai-chat:{MODEL} -f text', prompt))",
    ),
    Contender(
        "jupyter-ai-magic-commands",
        "jupyter-ai-magic-commands",
        load="%load_ext jupyter_ai_magic_commands",
        ask=f"display(get_ipython().run_cell_magic('ai', 'openai/{MODEL} -f text', prompt))",
    ),
]
RUNTIMES = [
    Contender(
        "pydantic-ai",
        "pydantic-ai",
        load=f"from pydantic_ai import Agent\nagent = Agent('openai-chat:{MODEL}')",
        ask="""
async with agent.run_stream(prompt) as result:
    answer = "".join([delta async for delta in result.stream_text(delta=True)])
""",
        equip=f"@agent.tool_plain{_ADD}",
        ask_whole="answer = (await agent.run(prompt)).output",
    ),
    Contender(
        "openai-agents",
        "openai-agents",
        load=f"""
from agents import Agent, Runner, function_tool, set_default_openai_api
set_default_openai_api("chat_completions")
agent = Agent(name="Assistant", model="{MODEL}")
""",
        ask="""
result = Runner.run_streamed(agent, prompt, max_turns=25)
async for event in result.stream_events():
    pass
answer = result.final_output
""",
        equip=f"@function_tool{_ADD}\nagent = agent.clone(tools=[add])",
        ask_whole="answer = (await Runner.run(agent, prompt, max_turns=25)).final_output",
    ),
]
BARE_SDK = Contender(
    "openai",
    "openai",
    load="from openai import OpenAI\nclient = OpenAI()",
    ask=f"""
messages = [dict(role="user", content=prompt)]
stream = client.chat.completions.create(model="{MODEL}", messages=messages, stream=True)
answer = "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)
""",
)
# No agent, but the least that one can cost if it sends through the SDK.
SDK_TRANSPORT = Contender(
    "transport",
    "openai",
    load="import httpx2, json, openai\nclient = openai.AsyncOpenAI()",
    ask=f"""
messages, answer = [dict(role="user", content=prompt)], ""
while not answer:
    content = json.dumps(dict(model="{MODEL}", messages=messages, stream=True)).encode()
    response = await client.post("/chat/completions", content=content, cast_to=httpx2.Response, stream=True)
    events = [json.loads(line[5:]) for line in (await response.aread()).splitlines() if line[6:7] == b"{{"]
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    answer = "".join(delta.get("content", "") for delta in deltas)
    if calls := [call["function"]["arguments"] for delta in deltas for call in delta.get("tool_calls", ())]:
        messages.append(dict(role="tool", content=str(sum(json.loads("".join(calls)).values()))))
""",
)


class Bench:
    """Times code by the CPU time of the whole kernel, with all its threads."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.cell: Cell
        """The last one that was timed."""

    def run(self, code: str) -> Cell:
        cell = self.kernel.finish(self.kernel.start(code, cell_id=f"cell-{len(self.kernel.cells)}"), 600)
        if cell.status != "ok":
            raise RuntimeError(cell.error)
        return cell

    def time(self, code: str) -> float:
        # The flush returns once the kernel's output thread has sent all that came before.
        self.cell = self.run(
            f"import sys, time\n_began = time.process_time()\n{code}\n"
            "sys.stdout.flush()\n_spent = time.process_time() - _began"
        )
        return self.kernel.value("_spent")

    def ask(self, code: str, prompt: str, expected: str) -> float:
        self.run(f"answer, prompt, name = None, {prompt!r}, 'run{len(self.kernel.cells)}'")
        seconds = self.time(code)
        answer = self.kernel.value("answer")
        if answer != expected and (answer or self.cell.text.count(expected.strip()) != 1):
            raise RuntimeError(f"A wrong answer to {prompt!r}: {(answer or self.cell.text)[:200]!r}")
        if code == KAJI_MAGIC.ask and not self.cell.comm_id:
            raise RuntimeError("The turn had no live card")
        return seconds


@contextmanager
def bench(contender: Contender, url: str) -> Iterator[Bench]:
    """A new kernel, with nothing loaded."""
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, ".ipython/profile_default")
        profile.mkdir(parents=True)
        (profile / "ipython_kernel_config.py").write_text("c.Application.log_level = 'ERROR'")
        env = peers.variables(url) | {"IPYTHONDIR": f"{folder}/.ipython", "XDG_DATA_HOME": f"{folder}/.data"}
        with start_kernel(env | {"PYTHONPATH": ""}, folder, peers.python_of(contender.environment)) as kernel:
            yield Bench(kernel)
