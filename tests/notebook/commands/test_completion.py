import pytest

from kaji_nb.notebook.config.options import COMMANDS, TURN

SETUP = """\
sales, salary, _sample = 1, 2, 3
kaji_nb.session("audit")

@kaji_nb.tool(risk="write")
def restock(): "Order more."
"""


@pytest.fixture
def tab(kernel):
    def tab(code):
        """What the cell can become, when Tab is pressed at the bar, or else at the end."""
        before, _, after = code.partition("|")
        reply = kernel.client.complete(before + after, len(before), reply=True, timeout=30)["content"]
        return {before[: reply["cursor_start"]] + match for match in reply["matches"]}

    assert kernel.run(SETUP).status == "ok"
    return tab


def test_options(tab):
    assert tab("%%kaji ") == {f"%%kaji {flag}" for option in TURN for flag in option.flags}
    assert tab("%%kaji -s a --dr|\nA prompt") == {"%%kaji -s a --dry-run"}
    assert tab("x = 1\n%kaji --no") == {"x = 1\n%kaji --no-tools"}
    assert tab("%kaji --max-steps 3 --m") == {"%kaji --max-steps 3 --model"}
    for name, command in COMMANDS.items():
        options = command.options
        assert tab(f"%{name} -") >= {f"%{name} {flag}" for option in options for flag in option.flags}
    assert tab("%kaji_mcp re") == {"%kaji_mcp remove"}


def test_values(tab, kernel):
    assert tab("%%kaji -s au") == {"%%kaji -s audit"}
    assert tab("%kaji_undo --session=") == {"%kaji_undo --session=audit", "%kaji_undo --session=default"}
    assert tab("%%kaji --allow res") == {"%%kaji --allow restock"}
    assert tab("%%kaji --allow run_python,ex") == {"%%kaji --allow run_python,external_effect"}
    assert tab("%%kaji -v sa") == {"%%kaji -v sales", "%%kaji -v salary"}
    assert tab("%%kaji --into _sam") == {"%%kaji --into _sample"}


def test_model_specs(tab, kernel):
    assert "%%kaji -m local" in tab("%%kaji -m lo")  # The kernel may remember longer specs.
    assert {"%%kaji -m openai:", "%%kaji -m openrouter:"} < tab("%%kaji -m open")
    assert "%%kaji -m openai-chat:gpt-5.4-mini" in tab("%%kaji -m openai-chat:g")
    kernel.run("%kaji_status -m ollama:llama3:8b")
    assert tab("%%kaji -m ollama:ll") == {"%%kaji -m ollama:llama3:8b"}


def test_paths(tab, kernel):
    (kernel.folder / "papers").mkdir()
    for name in ("one.pdf", "other one.pdf", ".hidden"):
        (kernel.folder / "papers" / name).touch()
    assert tab("%%kaji -f pape") == {"%%kaji -f papers/"}
    assert tab("%%kaji -f papers/") == {"%%kaji -f papers/one.pdf", '%%kaji -f "papers/other one.pdf"'}
    assert tab("%kaji_load 'papers/other o") == {"%kaji_load 'papers/other one.pdf'"}


def test_variables_between_backticks(tab):
    for start in ("%%kaji\nFirst.\nCompare `sales` with `", "%kaji what's in `", "%kaji -s a\nPlot `"):
        assert tab(start + "sal|` now") == {start + "sales", start + "salary"}


def test_the_rest_is_left_to_ipython(tab, kernel):
    assert tab("x = sale") == {"x = sales"}
    assert "%kaji explain --dry-run" not in tab("%kaji explain --dr")
    kernel.run("%unload_ext kaji_nb")
    assert "%%kaji --dry-run" not in tab("%%kaji --dr")
    assert kernel.value("len(get_ipython().Completer.custom_matchers)") == 0
