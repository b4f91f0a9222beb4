import json

import pytest

import kaji_nb
from kaji_nb.testing import ScriptedProvider
from tests.support.manual import examples_of, run_in_notebook
from tests.support.vendor import Call

SHOP = """
import kaji_nb
secret_plans, refunded = [1, 2, 3], []

@kaji_nb.tool(risk="read")
def stock(sku: str) -> int:
    '''How many are left.'''
    return {"tea": 12}.get(sku, 0)

@kaji_nb.tool(risk="write")
def refund(order: int, context: kaji_nb.ToolContext) -> str:
    '''Refund an order.'''
    refunded.append(context.deps or order)
    return "done"

@kaji_nb.tool(risk="read")
def not_its_own() -> None:
    '''Only the notebook has this.'''

def make(**options):
    options = {"system": "You run a tea shop.", "tools": [stock, refund], **options}
    return kaji_nb.Agent(options.pop("model", "openai-chat:shop"), **options)

bot = make()
"""
STOCK, REFUND = Call("stock", {"sku": "tea"}), Call("refund", {"order": 7})


@pytest.fixture
def shop(book):
    book.add(SHOP)
    return book


def test_the_requests_are_those_of_the_agent_alone(shop):
    shop.add("%config Kaji.system = 'Speak French.'\n%kaji Something for the analyst", "Oui.")
    shop.add("%%kaji --agent bot\nHow much tea? See `secret_plans`.", STOCK, "Twelve.")
    in_cell = shop.model.requests[-2:]
    shop.add("bot.run('How much tea? See `secret_plans`.')", STOCK, "Twelve.")
    alone = shop.model.requests[-2:]
    assert in_cell[0] == alone[0] and in_cell[1]["messages"][-1]["content"] == "12"
    assert "Twelve." in shop.cells[-1].outputs[-1]["data"]["text/html"]
    shop.add("%kaji --agent bot And now?", "The same.")
    assert "Twelve." in shop.sent and "analyst" not in shop.sent
    shop.add("%kaji Back to the analyst", "Bien.")
    assert "Oui." in shop.sent and "The same." not in shop.sent and "secret_plans" in shop.sent


def test_buttons_approve_and_the_turn_replays_byte_for_byte(shop):
    page = shop.add("%%kaji --agent bot\nRefund 7.", REFUND, "Refunded.", clicks=["approve"])
    first = page.outputs[0]["data"]
    shop.reopen()
    assert [cell.status for cell in shop.run_all()] == ["ok", "ok"]
    assert not shop.model.requests and shop.kernel.value("refunded") == [7]
    assert page.outputs[0]["data"] == first


def test_its_handler_policy_limits_and_deps_hold(shop):
    shop.add("kaji_nb.ask('Refund 7.', agent=make(approve=lambda call: True), deps='mine')", REFUND, "Done.")
    assert shop.kernel.value("refunded") == ["mine"]
    assert sum("text/html" in output["data"] for output in shop.cells[-1].outputs) == 1
    shop.add("strict = make(policy=kaji_nb.Policy(denied=['refund']), max_steps=1)")
    page = shop.add("%kaji --agent strict Refund 7.", REFUND)
    assert [tool["function"]["name"] for tool in shop.model.requests[-1]["tools"]] == ["stock"]
    assert "limit of 1 steps" in page.text and shop.kernel.value("refunded") == ["mine"]


def test_stop_ends_it(shop):
    shop.add("%kaji --agent bot Refund 7.", REFUND, clicks=["stop"])
    assert shop.kernel.value("kaji_nb.session().turns[-1].status, refunded") == ("cancelled", [])


@pytest.mark.parametrize("change", ["system='You sell coffee.'", "model='openai-chat:other'"])
def test_another_system_prompt_or_model_is_a_miss(shop, change):
    maker = shop.add("bot = make()")
    page = shop.add("%kaji --agent bot Hello", "Tea?")
    maker.source = f"bot = make({change})"
    shop.reopen()
    shop.model.answer("Coffee?")
    shop.run_all()
    assert "Coffee?" in page.text


def test_the_analysts_record_is_not_the_agents(shop):
    shop.add("%config Kaji.system = 'You run a tea shop.'")
    page = shop.add("%kaji -m openai-chat:shop Hello", "I analyse.")
    page.source = "%kaji --agent bot Hello"
    shop.reopen()
    shop.model.answer("I sell.")
    shop.run_all()
    assert "I sell." in page.text


def test_a_dry_run_and_the_player_show_the_agents_request(shop):
    shop.add("%kaji For the analyst", "Yes.")
    shop.add("%kaji --agent bot --dry-run Hello")
    shown = json.loads(shop.last.text.partition(":\n")[2])
    shop.add("%kaji --agent bot Hello", "Tea?")
    assert shown == shop.model.requests[-1]
    shop.add("%kaji_replay\nfrom kaji_nb.notebook.extension import current")
    shop.add("from kaji_nb.notebook.display.player.frame_renderer import FrameRenderer as F")
    shop.add(
        "s = current().session(); f = F(s.log, None, {i: x.request for x in s.steps for i in x.turn_ids})"
    )
    seen = shop.kernel.value("f.seen(len(f.events) - 1)")
    assert "tea shop" in seen and "refund" in seen and "analyst" not in seen


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("--agent bto", "Did you mean bot"),
        ("--agent stock", "holds an Agent"),
        ("--agent bot -m local", "cannot take --model"),
        ("--agent bot --no-tools", "cannot take --no-tools"),
        ("--agent bot --allow run_python", "neither a tool nor a risk"),
    ],
)
def test_what_it_cannot_do_is_refused(shop, line, says):
    shop.add(f"%kaji {line} Hello")
    assert says in shop.last.error and not shop.model.requests


@pytest.mark.parametrize("tape", ["shop.jsonl", "book.ipynb"])
def test_a_run_in_a_notebook_is_kept_as_a_test(shop, monkeypatch, tape):
    shop.add("%kaji_tape shop.jsonl")
    shop.add("%kaji --agent bot How much tea?", STOCK, "Twelve.")
    shop.add("%kaji --agent bot Refund 7.", REFUND, "Refunded.", clicks=["approve"])
    shop.reopen()
    monkeypatch.setenv("KAJI_REPLAY", "only")
    exec(SHOP.removesuffix("bot = make()\n"), app := {})
    agent = app["make"](tape=shop.folder / tape, approve=lambda call: True)
    assert [agent.run(prompt).text for prompt in ("How much tea?", "Refund 7.")] == ["Twelve.", "Refunded."]
    assert app["refunded"] == [7] and not shop.model.requests
    with pytest.raises(kaji_nb.KajiError, match="no record"):
        app["make"](tape=shop.folder / tape, system="You sell coffee.").run("How much tea?")


def test_the_model_setting_takes_a_provider(book):
    book.add("from kaji_nb.testing import ScriptedProvider\nfake = ScriptedProvider('Made up.')")
    book.add("%config Kaji.model = fake")
    assert "Made up." in book.add("%kaji Hello").text and book.kernel.value("len(fake.requests)") == 1
    book.add("%config Kaji.model = 3\n%kaji Again")
    assert book.last.status == "error" and not book.model.requests


def test_turns_and_sessions_display_as_cards():
    agent = kaji_nb.Agent(ScriptedProvider(lambda request: "**Yes** <script>"))
    turns = [agent.run(f"Question {n}.") for n in range(22)]
    card = turns[0]._repr_html_()
    assert "Question 0." in card and "<strong>Yes</strong>" in card and "<script>" not in card
    cards = agent.session()._repr_html_()
    assert "last 20 of 22" in cards and "Question 21." in cards and "Question 1." not in cards
    assert agent.session("empty")._repr_html_() is None


def test_the_manuals_example(book):
    shown = run_in_notebook(book, examples_of("how-to/try-an-agent.md"), [REFUND, "It is on its way."])
    assert "Order 7 is refunded." in shown


def test_its_summary_stays_its_own_after_an_undo(shop):
    shop.add("%kaji For the analyst", "Yes.")
    shop.add("brief = make(limits=kaji_nb.Limits(history_turns=1))")
    shop.add("%kaji --agent brief One", "First.")
    shop.add("%kaji --agent brief Two", "Notes of the shop.", "Second.")
    shop.add("%kaji_undo")
    shop.add("%kaji For the analyst again", "Yes.")
    assert "Notes of the shop" not in shop.sent and "For the analyst'" in shop.sent
