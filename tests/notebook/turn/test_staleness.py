"""A replay is checked or it is stale, and only a whole, checked answer is a value."""

import re

import pytest
from PIL import Image

from tests.support.book import Page, python
from tests.support.vendor import Call

FRAME = "import pandas as pd\ndf = pd.DataFrame({{'p': {}}})"
PLOT = "import matplotlib.pyplot as plt\nplt.plot([0, n, 2]); plt.show()"


def replay(book, user="me"):
    book.reopen(user)
    cell = book.run_all()[-1]
    assert not book.model.requests
    return cell


@pytest.mark.parametrize(
    ("before", "after", "prompt", "calls", "said"),
    [
        ("xs = [1, 2]", "xs = [1, 50]", "Add.", ["print(sum(xs))"], "result differs"),
        ("n = 1", "n = -50", "Plot.", [PLOT], "picture differs"),
        (FRAME.format([1, None]), FRAME.format([1, 2]), "Clean.", ["df = df.dropna()"], "`df` comes out"),
        (FRAME.format([1, None]), FRAME.format([1, None, None]), "Clean.", ["df = df.dropna()"], "`df` has"),
        (FRAME.format([1, 2]), FRAME.format([1, 3]), "Describe `df`.", [], "`df` has changed"),
        ("rate = 0.2", "rate = 0.5", "What is the rate?", [], "`rate` has changed"),
        ("rate = 0.2", "pass", "What is `rate`?", [], "is gone"),
        ("m = 12", "m = 95", "How long?", ["print(f'Duration: {m} min')"], "Duration: 95 min"),
        ("m = 12", "m = 95", "How long?", ["print(f'The delivery took {m} minutes')"], "took 95 minutes"),
    ],
)
def test_changed_data_makes_the_answer_stale_and_binds_nothing(book, before, after, prompt, calls, said):
    data = book.add(before)
    book.add(f"%%kaji --allow write --into out\n{prompt}", *map(python, calls), "Three.")
    assert "stale" not in replay(book).text and book.kernel.value("out") == "Three."
    data.source = after
    cell = replay(book)
    assert said in cell.text and "stale" in cell.text
    assert "not bound to `out`" in cell.error and "--live" in cell.error
    assert book.kernel.value("'out' in dir()") is False


def test_a_stale_turn_that_ask_returns_has_its_text_but_no_value(book):
    data = book.add("import kaji_nb\nrate = 2")
    book.add("turn = kaji_nb.ask('What is `rate`?')\nsaid = turn.text", "Two.")
    book.add("out = turn.value")
    assert replay(book).status == "ok"
    data.source += "0"
    assert "`rate` has changed" in replay(book).error and book.kernel.value("said") == "Two."


def test_a_colleague_can_check_a_large_variable_and_learns_nothing_of_a_small_one(book):
    data = book.add(FRAME.format("range(40)") + "\npin = 4417")
    looks = book.add("%kaji Is `pin` in `df`?", "No.").record["observed"]["named"]
    assert "digest" in looks["df"] and "digest" not in looks["pin"]
    assert "stale" not in replay(book, "colleague").text
    data.source = data.source.replace("40", "1, 41")
    assert "`df` has changed" in replay(book, "colleague").text


def test_rendering_and_the_codes_own_timing_are_no_difference_but_a_new_warning_shows(book):
    data = book.add("import time, warnings, matplotlib\nn, warns = 1, False")
    code = "t = time.time()\nif warns: warnings.warn('did not converge')\nprint(f'took {time.time() - t} s')"
    book.add("%%kaji --allow write\nGo.", python(code), python(PLOT), "Done.")
    data.source += "\nwarns = True\nmatplotlib.rc('font', family='serif')"
    cell = replay(book)
    book.kernel.run("matplotlib.rc('font', family='sans-serif')")
    assert "stale" not in cell.text and "UserWarning: did not converge" in cell.text


def test_a_skipped_call_is_not_checked_and_binds_nothing(book):
    book.add("%%kaji --allow admin\nSort.", Call("shell", {"command": "echo a"}), "Done.")
    book.add("%%kaji --allow admin --into n --type int\nCount.", Call("shell", {"command": "echo 2"}), "2")
    book.reopen()
    plain, bound = book.run_all()
    assert plain.status == "ok" and "not checked" in plain.text
    assert "did not run again, so the recorded answer is not bound" in bound.error


def test_a_missing_tool_fails_a_strict_replay(book):
    tool = book.add("import kaji_nb\n@kaji_nb.tool(risk='read')\ndef stock(): return 3")
    book.add("%kaji How many?", Call("stock"), "Three.")
    tool.source = "%config Kaji.replay = 'only'"
    assert "no tool of this name" in replay(book).error


def test_a_write_is_repeated_over_what_a_later_record_left(book):
    book.add("%%kaji --allow write\nOne.", Call("write_file", {"path": "rate.txt", "content": "1"}), "Done.")
    book.add("before = open('rate.txt').read()")
    edit = Call("edit_file", {"path": "rate.txt", "old_text": "1", "new_text": "2"})
    book.add("%%kaji --allow write\nTwo.", edit, "Done.")
    book.reopen()
    assert not any("stale" in cell.text for cell in book.run_all())
    assert book.kernel.value("before, open('rate.txt').read()") == ("1", "2")
    (book.folder / "rate.txt").write_text("mine")
    book.reopen()
    assert "is not as it was, so this answer may be stale" in book.run_all()[0].text


def test_an_edited_prompt_above_makes_a_turn_stale_until_it_is_asked_again(book):
    rate = book.add("%kaji The tax is 20%.", "Noted.")
    gross = book.add("%kaji --into gross --type int What is 100 with tax?", "120")
    rate.source = "%kaji The tax is 50%."
    book.reopen()
    book.model.answer("Noted.")
    assert "a prompt above this one was edited" in book.run_all()[-1].error
    assert "was edited" in replay(book, "colleague").error
    book.run(gross, "150")
    book.run(rate)
    book.run(rate, "Noted again.")
    assert replay(book, "colleague").status == "ok" and book.kernel.value("gross") == 150
    book.delete(rate)
    assert replay(book).status == "ok"


def test_a_built_prompt_above_that_changes_counts_as_edited_but_a_longer_loop_does_not(book):
    data = book.add("import kaji_nb\ntax, towns = 20, ['Ely']")
    book.add("kaji_nb.ask(f'It is {tax}%.');", "Noted.")
    book.add("[kaji_nb.ask(f'Note {town}.') for town in towns];", "Noted.")
    book.add("%kaji --into gross --type int What does 100 come to?", "120")
    data.source += " + ['Rye']"
    book.model.answer("Noted.")
    assert book.run_all()[-1].status == "ok"
    data.source = data.source.replace("20", "50")
    book.model.answer("Noted.")
    assert "a prompt above this one was edited" in book.run_all()[-1].error


def test_what_an_agent_of_your_own_never_heard_does_not_make_it_stale(book):
    data = book.add("import kaji_nb\nbot, order = kaji_nb.Agent(), 7")
    other = book.add("%kaji Hello.", "Hi.")
    book.add("%kaji --agent bot --into reply My order broke.", "Sorry.")
    data.source, other.source = data.source.replace("7", "8"), "%kaji Good day."
    book.model.answer("Hi.")
    assert book.run_all()[-1].status == "ok"


def test_an_answer_without_its_picture_is_not_bound_nor_is_the_next(book):
    Image.new("RGB", (8, 8), "teal").save(book.folder / "receipt.png")
    book.add("total = 12.5")
    book.model.fail(400, "This model does not support image input")
    for prompt in ("What is the total?", "And now?"):
        book.add(f"%kaji -f receipt.png --into total --type float {prompt}", "0")
        assert "without seeing the attachment" in book.last.error
        assert book.kernel.value("total") == 12.5


def test_a_named_model_or_another_system_prompt_is_a_miss(book):
    page = book.add("%kaji -m openai-chat:small Hello.", "Small.")
    book.add("%env KAJI_MODEL=openai-chat:other")
    assert "Small." in book.run(page).text
    page.source = page.source.replace("small", "big")
    book.add("pass")
    assert "Big." in book.run(page, "Big.").text
    book.add("%config Kaji.system = 'Answer in French.'")
    assert "Grand." in book.run(page, "Grand.").text


@pytest.mark.parametrize("option", ["--into sql", "--cell"])
@pytest.mark.parametrize(
    ("text", "finish"), [("```python\nx = 12\n```", "length"), ("No", "refusal"), ("", "stop")]
)
def test_an_answer_that_is_not_whole_is_neither_taken_nor_recorded(book, option, text, finish):
    book.add("sql = 'mine'")
    book.model.answer(*filter(None, [text]), stop=finish)
    page = book.add(f"%kaji {option} Write it.")
    assert book.last.status == "error" and not book.last.reply.get("payload")
    assert book.kernel.value("sql") == "mine"
    assert not any("kaji" in output["metadata"] for output in page.outputs)


def test_an_assigned_magic_gives_its_answer(book):
    book.add("x = %kaji Say ok.", "ok")
    assert book.kernel.value("x") == "ok"


def test_a_turn_out_of_steps_fails_where_nobody_reads_its_card(book):
    book.add("%%kaji --allow write --max-steps 1\nGo.", python("1 / 0"), allow_stdin=False)
    assert "no whole answer" in book.last.error


def test_another_cells_record_never_runs_unasked(book):
    book.add("xs = [1, 2, 3]")
    old = book.add("%kaji --allow write Yes, do it.", python("xs.pop()"), "Done.")
    book.reopen()
    book.delete(old)
    book.run_all()
    page = book.add(old.source, clicks=["reject"])
    assert book.kernel.value("xs") == [1, 2, 3] and not book.model.requests
    assert "Do what?" in book.run(page, "Do what?").text


def test_a_rejected_record_is_offered_again_and_an_edit_of_it_is_recorded(book):
    page = book.add("%%kaji --allow write\nGo.", python("print(x := 1)"), "One.")
    book.reopen("colleague")
    book.run(book.cells[0])
    book.run(page, clicks=["reject"])
    book.run(page, clicks=["edit print(x := 2)"])
    assert not book.model.requests
    assert "stale" in replay(book, "colleague").text and book.kernel.value("x") == 2


@pytest.mark.parametrize("answer", ["approve", "reject"])
def test_always_allow_shows_all_recorded_code_before_it_signs_any(book, answer):
    first, second = (book.add(f"%kaji --allow write Set {n}.", python(f"{n} = 1"), "Done.") for n in "xy")
    book.reopen("colleague")
    book.run(book.cells[0])
    cell = book.kernel.begin(first.source, cell_id=first.id)
    book.kernel.question(cell, after := book.kernel.click(cell, "always"))
    assert "y = 1" in re.sub("<.*?>", "", cell.card)
    book.kernel.click(cell, answer, after=after)
    book.kernel.finish(cell)
    book.restart("colleague")
    book.run(book.cells[0])
    assert (book.run(second, allow_stdin=False).status == "ok") == (answer == "approve")


def test_without_a_model_running_twice_replays_and_a_failed_turn_keeps_the_record(book):
    page = book.add("%kaji Hello.", "Recorded.")
    record = page.record
    book.model.fail(400, "No")
    assert book.run(page).status == "error" and page.record == record
    book.kernel.run(
        "import os\nfor name in [*os.environ]: name[-4:] in 'ODEL_KEY_URL' and os.environ.pop(name)"
    )
    book.run(page)
    said = book.run(page).text
    assert "Recorded." in said and "No model is set up" in said


@pytest.mark.parametrize(("region", "said"), [("north", "North."), ("south", "South.")])
def test_injected_parameters_that_differ_make_the_turns_live(book, region, said):
    book.add("# Parameters\nregion = 'north'")
    page = book.add("%kaji Which one?", "North.")
    book.reopen()
    for each in [*book.cells[:2], Page(f'# Parameters\nregion = "{region}"\n')]:  # The tape lacks that cell.
        book.run(each)
    cell = book.run(page, *["South."] * (region == "south"), allow_stdin=False)
    book.kernel.run("# Parameters\npass")  # Later tests share this kernel's history.
    assert said in cell.text
