"""`%%kaji`, its options, settings and commands, as typed into a real kernel."""

import json
import re
import socket

import pytest

from tests.support.vendor import Call

ODD = 'Why is {"a": {1, 2}} not JSON? Path $HOME, {x}, \\frac{x}{y}, it\'s "so" # really?'


def last_prompt(model):
    return model.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("source", "prompt"),
    [
        (f"%%kaji\n{ODD}", ODD),
        (f"%kaji {ODD}", ODD),
        (f"%kaji --no-tools {ODD}", ODD),
        ("%kaji what is df?", "what is df?"),
        ("%kaji why??", "why??"),
        ("%kaji what's in (df?", "what's in (df?"),
        ("if True:\n    %kaji what is df?", "what is df?"),
        ("%kaji\nTwo\nlines?", "Two\nlines?"),
        ("\n%kaji --no-tools\nBelow the options?", "Below the options?"),
        ("%%kaji Is this\n>>> 1 +\n... 2\n!right?", "Is this\n>>> 1 +\n... 2\n!right?"),
        ("%%kaji\r\nFrom\r\nWindows?\r\n", "From\nWindows?"),
        ("# Ask\n#| echo: false\n\n%%kaji\n# Title\nwhy?", "# Title\nwhy?"),
        ("\ufeff# Ask\n%kaji\nwhy?", "why?"),
        ("%kaji -- --budget is what?", "--budget is what?"),
    ],
)
def test_a_prompt_reaches_the_model_as_it_was_typed(kernel, model, source, prompt):
    model.answer("Yes.")
    cell = kernel.run(source)
    assert cell.status == "ok", cell.error
    assert last_prompt(model).endswith(prompt)


def test_a_hint_for_a_fix_may_end_in_a_question_mark(kernel, model):
    model.answer("```python\n1 / 1\n```")
    kernel.run("1 / 0")
    kernel.run("%kaji_fix is it the zero?")
    assert "is it the zero?" in last_prompt(model)


def test_a_quote_in_a_one_line_prompt_does_not_swallow_the_next_line(kernel, model):
    model.answer("One.")
    model.answer("Two.")
    assert kernel.run("%kaji what's (this?\nx = 1\n%kaji and that?").status == "ok"
    assert kernel.value("[t.prompt for t in kaji_nb.session().turns], x") == (
        ["what's (this?", "and that?"],
        1,
    )


def test_a_magic_in_a_string_is_only_text(kernel):
    kernel.run('text = """\n%kaji what?\n"""')
    assert kernel.value("text") == "\n%kaji what?\n"


@pytest.mark.parametrize("source", ["%kaji?", "%%kaji?"])
def test_help_lists_the_options(kernel, source):
    assert "--max-steps N" in kernel.run(source).reply["payload"][0]["data"]["text/plain"]


def test_turns_remember_earlier_turns_of_their_own_session(kernel, model):
    def remembers(line):
        model.answer("Noted.")
        assert kernel.run(line).status == "ok"
        return "heron" in json.dumps(model.requests[-1])

    assert remembers("%kaji The word is heron") and remembers("%kaji Which word?")
    assert not remembers("%kaji -s other Which word?")
    assert not remembers("%config Kaji.session = 'other'\n%kaji And now?")
    assert remembers("%kaji -s default And now?")
    assert not remembers("%kaji_reset -s default\n%kaji -s default And after that?")


def test_an_option_beats_config_which_beats_the_environment(kernel, model):
    for source in (
        "%env KAJI_MODEL=openai-chat:a\n%kaji 1",
        "%config Kaji.model = 'anthropic:b'\n%kaji 2",
        "%kaji -m openai:c 3",
    ):
        model.answer("Hello.")
        assert "Hello." in kernel.run(source).text
    assert [request["model"] for request in model.requests] == ["a", "b", "c"]
    assert model.paths == ["/v1/chat/completions", "/v1/messages", "/v1/responses"]


def test_no_tools(kernel, model):
    model.answer("With.")
    model.answer("Without.")
    kernel.run("%kaji one\n%kaji -s other --no-tools two")
    assert ["tools" in request for request in model.requests] == [True, False]


def test_max_steps(kernel, model):
    for _ in range(3):
        model.answer(Call("run_python", {"code": "1"}))
    turn = kernel.run("%kaji --max-steps 2 --allow write go")
    assert len(model.requests) == 2 and "limit of 2 steps" in turn.text


def test_a_budget_stops_before_the_next_request(kernel, model):
    model.answer(Call("run_python", {"code": "x = 1"}))
    model.answer("Never asked for.")
    turn = kernel.run("%config Kaji.price = {'input': 1e4, 'output': 0}\n%kaji --budget 0.5 --allow write go")
    assert "has cost $1, and its budget is $0.5" in turn.error and "\n" not in turn.error
    assert len(model.requests) == 1 and "$1.00" in turn.text and kernel.value("x") == 1


def test_a_budget_without_a_price_says_so(kernel, model):
    model.answer("Hello.")
    assert "cannot be enforced" in kernel.run("%kaji -m openai-chat:homemade --budget 1 hi").text


def test_status_history_tools_and_reset(kernel, model):
    model.answer("A wading bird.")
    kernel.run("kept = 1\n%config Kaji.allow = 'run_python'\n%kaji What is a heron?")
    status = kernel.run("%kaji_status").text
    assert all(s in status for s in ("gpt-5.4-mini on 127.0.0.1", "1 turn", "100 in, 20 out", "live card"))
    history = kernel.run("%kaji_history")
    assert all("What is a heron?" in s and "A wading bird." in s for s in (history.text, history.html))
    tools = kernel.run("%kaji_tools").text
    assert re.search(r"run_python +write +allowed", tools) and re.search(r"write_file +write +asks", tools)
    assert "starts afresh" in kernel.run("%kaji_reset").text
    assert "No turns yet" in kernel.run("%kaji_history").text and kernel.value("kept") == 1


@pytest.fixture
def dead_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("os.environ['OPENAI_API_KEY'] = 'a-wrong-key-1'\n%kaji hi", ["OPENAI_API_KEY"]),
        ("%kaji -m openai-chat:gpt-nope hi", ["gpt-nope", "name"]),
        ("%kaji -m antropic:x hi", ["antropic", "anthropic"]),
        (
            "%config Kaji.retries = 0\nos.environ['OPENAI_BASE_URL'] = dead\n%kaji hi",
            ["127.0.0.1", "OPENAI_BASE_URL"],
        ),
        ("%kaji --alow write hi", ["Did you mean --allow?"]),
        ("%%kaji --allow run_pyton\nhi", ["Did you mean run_python?"]),
        ("%kaji --max-steps many hi", ["--max-steps N"]),
        ("%kaji --max-steps 0 hi", ["steps"]),
        ("%kaji --budget -1 hi", ["budget"]),
        ("%%kaji", ["no prompt"]),
        ("%kaji", ["no prompt"]),
        ("%kaji_status now", ["%kaji_status?"]),
        ("os.environ['KAJI_MAX_STEPS'] = 'x'\n%kaji hi", ["KAJI_MAX_STEPS", "int"]),
    ],
)
def test_a_mistake_gives_one_helpful_line(kernel, model, dead_port, source, words):
    model.fail(404, "The model `gpt-nope` does not exist")
    kernel.run(f"import os\ndead = 'http://127.0.0.1:{dead_port}/v1'")
    cell = kernel.run(source)
    assert cell.status == "error" and "\n" not in cell.error and len(cell.error) < 400
    assert all(word in cell.error for word in words), cell.error
    assert re.fullmatch("|Failed · .*", cell.text), "At most a footer stands above it"
