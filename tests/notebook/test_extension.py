"""Loading, unloading, and living beside the kernel's own event loop."""

import subprocess
import sys

from tests.support.vendor import Call, Gate
from tests.support.waiting import until

HOOKS = """
import threading
def hooks():
    shell = get_ipython()
    return (
        {name: len(callbacks) for name, callbacks in shell.events.callbacks.items()},
        len(shell.input_transformers_cleanup),
        len(shell.input_transformer_manager.token_transformers),
        len(shell.Completer.custom_matchers),
        len(shell.configurables),
        sorted(name for table in shell.magics_manager.magics.values() for name in table if "kaji" in name),
        sorted(thread.name for thread in threading.enumerate() if thread.name.startswith(("kaji", "AnyIO"))),
    )
"""


def test_loading_imports_nothing_heavy():
    code = """
import sys
from IPython import InteractiveShell
InteractiveShell.instance().run_line_magic("load_ext", "kaji_nb")
print(sorted({"pydantic", "openai", "anthropic", "anyio", "ipywidgets", "anywidget"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_unloading_leaves_no_hooks_or_threads(kernel, model):
    kernel.run(f"%unload_ext kaji_nb\n{HOOKS}")
    before = until(lambda: (hooks := kernel.value("hooks()"))[-1] == [] and hooks, 20)
    model.answer(Call("run_python", {"code": "import asyncio\nawait asyncio.sleep(0)"}), Call("list_files"))
    model.answer("Done.")
    kernel.run("%load_ext kaji_nb")
    assert kernel.run("%kaji --allow write go").status == "ok" and kernel.value("hooks()") != before
    kernel.run("%unload_ext kaji_nb")
    assert before[-2] == [] and until(lambda: kernel.value("hooks()") == before, 20)


def test_a_setup_cell_can_run_again_and_again(kernel, model):
    kernel.run(HOOKS)
    before = kernel.value("hooks()[:-1]")
    for _ in range(3):
        assert kernel.run("%reload_ext kaji_nb\n%reset -f").status == "ok"
    model.answer("Once.")
    assert kernel.run("%kaji hi").text.count("Once.") == len(model.requests) == 1
    kernel.run(HOOKS)
    assert kernel.value("hooks()[:-1]") == before


def test_ask_loads_the_extension_and_returns_the_turn(kernel, model):
    model.answer("Hello.")
    kernel.run("%unload_ext kaji_nb\nturn = kaji_nb.ask('hi')")
    assert kernel.value("turn.text, len(kaji_nb.session().turns)") == ("Hello.", 1)
    assert kernel.run("%load_ext kaji_nb").text == ""


def test_an_async_tool_works_in_a_cell_that_awaits(any_kernel, model):
    any_kernel.run("""
import asyncio

@kaji_nb.tool(risk="write")
async def double(n: int) -> int:
    "Double a number."
    await asyncio.sleep(0)
    return 2 * n
""")
    model.answer(Call("double", {"n": 21}))
    model.answer("Done.")
    turn = any_kernel.start("await asyncio.sleep(0)\n%kaji go")
    any_kernel.click(turn, "approve")
    assert any_kernel.finish(turn).status == "ok" and model.requests[-1]["messages"][-1]["content"] == "42"
    assert not any_kernel.value("hasattr(asyncio, '_nest_patched')")


def test_a_turn_inside_a_turn_is_refused_with_a_cure(kernel, model):
    model.answer(Call("run_python", {"code": "kaji_nb.ask('inner')"}))
    model.answer("I see.")
    assert "use kaji_nb.Agent" in kernel.run("%kaji --allow write go").text and len(model.requests) == 2


def test_a_run_of_turns_opens_no_file_for_each(kernel, model):
    def files_after(turns):
        for _ in range(turns):
            model.answer("Begun", gate := Gate())
            turn = kernel.start("%kaji go")
            kernel.wait(lambda: "Begun" in turn.card)  # noqa: B023
            gate.open()
            kernel.finish(turn)
        return kernel.value("len(get_ipython().kernel.iopub_thread._event_pipes)")

    before = files_after(1)
    assert files_after(8) < before + 4
