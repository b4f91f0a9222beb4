"""The guided loop, with scripted text where the server's would be."""

import pytest

from kaji_nb import Agent, tool
from kaji_nb.events.extensions import Usage
from kaji_nb.notebook.tools.python import Code
from kaji_nb.providers.local import LocalProvider
from kaji_nb.providers.local.guided import Guide
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.runtime.guidance import guided
from kaji_nb.runtime.provider import Finish, Message, ModelInfo, Request
from kaji_nb.runtime.results import Verbatim


class Guided:
    info = ModelInfo("scripted", "scripted", small=True)

    def __init__(self, *texts, step=1):
        self.texts, self.step, self.forms, self.told = list(texts), step, [], []

    async def prepare(self, setup):
        pass

    async def respond(self, request, reply):
        return await Guide.of(request).respond(self.send, reply)

    async def send(self, request, fields, reply):
        assert not request.tools and not any(m.role == "tool" or m.tool_calls for m in request.messages)
        self.forms.append(fields.get("grammar", "").partition("\n")[0].removeprefix("root ::= "))
        self.told.append(request.messages[-1].content)
        text = self.texts.pop(0)
        for at in range(0, len(text), self.step):
            reply.text(text[at : at + self.step])
        return Finish(usage=Usage(input=10, output=1))


@tool(risk="write")
def run(code: Code):
    """Run Python."""
    if "np." in code and "import" not in code:
        return Verbatim(
            guided(
                '  File "<run_python 1>", line 3, in <module>\nNameError',
                "",
                "Begin with `import np`. Write `' a'`, not `'a'`.",
            ),
            is_error=True,
        )
    if "fail" in code:
        return Verbatim(guided("KeyError", "", "Write 'a'."), is_error=True)
    return Verbatim("42")


def block(code):
    return f"```python\n{code}\n```"


def ask(model, approves=True, prompt="go", **options):
    turn = Agent(model, tools=[run], approve=lambda call: approves).run(prompt, **options)
    return turn, [call.arguments["code"] for call in turn.tool_calls]


@pytest.mark.parametrize("step", [1, 3, 1_000])
def test_a_block_is_a_call_however_it_arrives(step):
    code = 'x = "a\\n`é`"\n\nprint(x)'
    model = Guided(f"Using `x`:\n{block(code)}", "It is `42`", step=step)
    turn, ran = ask(model)
    assert (ran, turn.text, model.forms[1]) == ([code], "Using `x`:\n\n\nIt is `42`", "words")


def test_a_hint_leads_to_more_code_but_only_so_often():
    model = Guided(*(block(f"fail({n})") for n in range(3)), "It failed.")
    assert len(ask(model)[1]) == 3
    assert model.forms[1:] == ["code", "code", "words"]
    assert "Write 'a'." in model.told[1] and "not done" in model.told[3]


def test_code_that_has_failed_never_runs_again():
    turn, ran = ask(Guided(block("fail()"), block("mended()"), "42"))
    assert (ran, turn.usage.output) == (["fail()", "mended()"], 3)
    turn, ran = ask(Guided(*[block("fail()")] * 2, "It failed."))
    assert (ran, turn.value) == (["fail()"], "It failed.")


def test_after_a_rejection_there_is_no_more_code():
    model = Guided(block("x"), "I did not add the 3 columns.")
    assert ask(model, approves=False)[0].unchecked == ["3"]
    assert model.forms[1:] == ["words"]


def test_a_guess_is_sent_back_once():
    model = Guided("It is 17.", block("x"), "It is 42.")
    turn, _ = ask(model)
    assert (turn.value, turn.unchecked, model.forms[1]) == ("It is 42.", [], "code")
    turn, _ = ask(Guided("It is 17.", block("x"), "It is 17."))
    assert (turn.value, turn.unchecked) == ("It is 17.", ["17"])


def test_a_typed_answer_is_left_to_its_schema():
    model = Guided(block("x"), "It is forty-two.", '{"value": 42}')
    assert (ask(model, type=int)[0].value, model.forms[2]) == (42, "")


def test_only_python_is_written_in_a_block():
    @tool(risk="read")
    def country(code: str):
        """Look up a country."""

    def body(*tools):
        return LocalProvider("SmolLM3-3B", ModelSettings()).preview(
            Request("", [Message("user", "hi")], tools)
        )[1]

    assert "grammar" in body(run) and "tools" not in body(run)
    assert "tools" in body(country) and "tools" in body(run, country)


def test_an_exact_edit_is_made_without_the_model_and_the_turn_says_so():
    turn, ran = ask(Guided(block("n *= 2\nsum(\n  np.e, df['a'])"), "42"))
    assert ran[1] == "import np\nsum(\n  np.e, df[' a'])" and turn.usage.output == 2
    assert any("without the model" in getattr(event, "text", "") for event in turn.events)


TABLES = "<notebook>\nVariables:\n- df: DataFrame, 9 rows\n- pf: polars DataFrame, 2 rows\n</notebook>\n\n"


@pytest.mark.parametrize("step", [1, 1_000])
@pytest.mark.parametrize(
    ("code", "safe"),
    [
        ("n = len(df)\ndf['é'] += 1\nt(df=df)", "n = len(df)\n_df = df.copy()\n_df['é'] += 1\nt(df=_df)"),
        ("pf = pf.head()\npf", "_pf = pf.clone()\n_pf = _pf.head()\n_pf"),
        ("df = load()\ndf", "_df = load()\n_df"),
        (
            "if a:\n  df\nelse:\n  df.f(inplace=True)",
            "_df = df.copy()\nif a:\n  _df\nelse:\n  _df.f(inplace=True)",
        ),
        ("del df['a']\nx = 1\n)", "_df = df.copy()\ndel _df['a']\nx = 1\n)"),
        ("left = df[:1]\nleft", "left = df[:1]\nleft"),
    ],
)
def test_a_mere_question_changes_no_table(code, safe, step):
    for question, expected in (
        ("How many are there?", safe),
        ("Can you drop the gaps?", code),
        ("Mach das", code),
    ):
        assert ask(Guided(block(code), "42", step=step), prompt=TABLES + question)[1] == [expected]


def test_it_is_not_asked_what_a_plot_shows():
    @tool(risk="read")
    def draw(code: Code):
        """Run Python."""
        return Verbatim("<Axes: xlabel='a'>\n<Figure size 640x480 with 1 Axes>")

    Agent(model := Guided(block("x"), "I plotted it."), tools=[draw]).run("go")
    assert model.told[1].endswith("Say only what you did.")
