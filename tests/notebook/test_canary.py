"""The API key reaches no page, output, saved file or model."""

import json
import re

import pytest

from tests.support.vendor import Call, Vendor

KEY = Vendor.key


@pytest.fixture(autouse=True)
def nowhere(kernel, model):
    yield
    messages = [message for cell in kernel.cells.values() for message in cell.messages]
    shown = [message["content"] for message in messages if message["msg_type"] != "execute_input"]
    assert not re.findall(r".{0,80}-canary-.{0,20}", json.dumps([shown, model.requests], default=str))


def test_a_tool_that_prints_the_environment(kernel, model):
    code = """\
import os
key = os.environ["OPENAI_API_KEY"]
print(dict(os.environ))
for letter in key: print(letter, end="", flush=True)
display({"text/html": f"<b>{key}</b>"}, raw=True)
raise ValueError(key)"""
    model.answer(Call("run_python", {"code": code}), Call("shell", {"command": "env"}))
    model.answer("The key is ", KEY[:9], KEY[9:], ".")
    turn = kernel.run("%kaji --allow admin go")
    assert turn.text.count("[redacted]") > 4 and "kaji" in turn.outputs[0]["metadata"]
    assert kernel.run("%kaji_history\n%kaji_status\n%kaji_save canned.jsonl").status == "ok"
    assert KEY not in (kernel.folder / "canned.jsonl").read_text()


def test_a_401_that_echoes_the_key(kernel):
    turn = kernel.run("import os\nos.environ['OPENAI_API_KEY'] = 'wrong-canary-7'\n%kaji hi")
    assert "Incorrect API key provided: [redacted]" in turn.error
    assert kernel.run("%kaji_history\n%xmode verbose\n%tb\n%xmode context").status == "ok"


def test_settings_and_reprs(kernel, model):
    model.answer("Hello.")
    kernel.run("""
%config Kaji.headers = {"X-Key": "header-canary-1"}
turn, agent = kaji_nb.ask("hi"), kaji_nb.Agent("openai-chat:m")
""")
    assert "X-Key" in kernel.run("%config Kaji").text
    assert "X-Key" in kernel.run("%config Kaji.headers").text
    shown = kernel.run("display(turn, turn.events, agent, vars(agent), kaji_nb.session())")
    assert shown.status == "ok" and "Hello." in shown.text


def test_a_ready_made_client(kernel, model):
    model.answer("Hello.")
    client = "openai.AsyncOpenAI(default_headers={'X-Own': 'yes'})"
    assert kernel.run(f"import openai\n%config Kaji.client = {client}").text == ""
    assert "Hello." in kernel.run("%kaji hi\n%config Kaji").text and model.headers[0]["x-own"] == "yes"


@pytest.mark.parametrize("shows_widgets", [True, False])
def test_the_diff_of_a_file_that_holds_the_key(kernel, model, shows_widgets):
    (kernel.folder / "keyed.py").write_text(f"key = {KEY!r}\nn = 1\n")
    if not shows_widgets:
        kernel.hide_widgets()
    model.answer(Call("write_file", {"path": "keyed.py", "content": "n = 2\n"}))
    model.answer("Fine.")
    turn = kernel.start("%kaji go")
    if shows_widgets:
        kernel.question(turn)
        assert "[redacted]" in turn.card
        kernel.click(turn, "reject")
    else:
        assert "[redacted]" in kernel.type("n")
    kernel.finish(turn)


def test_arguments_that_hold_the_key_cannot_be_edited_into_its_mask(kernel):
    turn = kernel.start("""
import os
used = []

@kaji_nb.tool(risk="write")
def connect(key: str) -> None:
    "Connect."
    used.append(key == os.environ["OPENAI_API_KEY"])

kaji_nb.execute(connect, {"key": os.environ["OPENAI_API_KEY"]}, principal="me", key=os.urandom(8).hex())
""")
    kernel.click(turn, "edit", '{"key": "[redacted]"}')
    kernel.wait(lambda: "stands for a secret" in turn.card, 20)
    kernel.click(turn, "approve")
    assert kernel.finish(turn).status == "ok" and kernel.value("used") == [True]
