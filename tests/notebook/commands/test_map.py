"""`map` in a real kernel."""

import json
import os
import shutil
import subprocess
import sys

import nbformat
import pytest

from kaji_nb.batch.task import digest
from kaji_nb.cli import main
from tests.batch.oracle import PRICE, Held, Oracle, Status, typed

RESTART = "%reload_ext kaji_nb\n__import__('kaji_nb.batch.entries').batch.entries._memories.clear()"
CALL = "result = kaji_nb.map(['a', 'bad', None, 'a', *'cdefgh'], 'Shout it.', errors='keep')"
A_CENT_A_REQUEST = """from kaji_nb.runtime.provider import Finish
async def respond(request, reply, respond=script.respond):
    await respond(request, reply)
    return Finish(cost_usd=0.01)
script.respond = respond
"""


@pytest.fixture
def oracle(kernel):
    with Oracle() as oracle:
        oracle.reply = lambda item: Status(400, "Not that") if item == "bad" else item.upper()
        kernel.run(f"%env OPENAI_BASE_URL={oracle.url}/v1\n{RESTART}")
        yield oracle


def restart_with(kernel, cell, folder, replay="auto"):
    """As if the notebook had been saved with this cell's output, and opened in a new kernel."""
    shown = [output for output in cell.outputs if "data" in output][-1]
    output = nbformat.v4.new_output("display_data", shown["data"], metadata=shown["metadata"])
    path = folder / "saved.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("", outputs=[output])]), path)
    assert kernel.run(f"{RESTART}\n%config Kaji.replay = {replay!r}\n%kaji_tape {path}").status == "ok"


@pytest.mark.slow
def test_the_card_shows_progress_and_stop_loses_nothing(kernel, oracle):
    oracle.reply = lambda item: Held(item) if int(item) >= 6 else Status(400) if item == "1" else item
    kernel.run(f"%config Kaji.price = {PRICE}")
    cell = kernel.start(call := "result = kaji_nb.map(range(10), 'Say it.', concurrency=2)", cell_id="c")
    kernel.wait(lambda: "5 of 10 done · 1 failed" in cell.card)
    assert all(
        part in cell.card for part in ("items/s", " left", "$0.0500", ">Stop<", "<td", "latest failure")
    )
    kernel.send(cell, action="stop")
    assert kernel.finish(cell).status == "error"
    assert "Stopped" in cell.text and "Run it again" in cell.text
    kernel.wait(lambda: len(oracle.held) == 2)
    oracle.reply, oracle.asked = str, []
    assert "10 of 10 done · 5 reused" in kernel.run(call, cell_id="c").text
    assert sorted(oracle.asked) == list("16789")


@pytest.mark.parametrize("replay", ["auto", "only"])
def test_a_saved_notebook_replays_with_no_model_and_the_same_card(kernel, oracle, tmp_path, replay):
    cell = kernel.run(CALL)
    assert "8 of 10 done · 1 failed · 1 missing" in cell.text and "1 failed: " in cell.text
    outcome = kernel.value(look := "result.values, {at: str(e) for at, e in result.errors.items()}")
    kernel.run("%env OPENAI_API_KEY=\n%env OPENAI_BASE_URL=not-a-url")
    oracle.asked, outputs = [], []
    for model in ("nonsense", "anthropic:another"):
        kernel.run(f"%env KAJI_MODEL={model}")
        restart_with(kernel, cell, tmp_path, replay)
        cell = kernel.run(CALL, cell_id="c")
        outputs.append([(output["data"], output["metadata"]) for output in cell.outputs])
        assert kernel.value(look) == outcome
    assert outputs[0] == outputs[1] and "Replayed" in cell.text and not oracle.asked


def test_run_all_gives_a_server_that_failed_another_chance(kernel, oracle, tmp_path):
    restart_with(kernel, kernel.run(CALL), tmp_path)
    oracle.reply, oracle.asked = str.upper, []
    assert "failed" not in kernel.run(CALL).text and oracle.asked == ["bad"]


def test_a_misfit_replays_and_the_next_run_tries_it_again(kernel, oracle, tmp_path):
    restart_with(kernel, kernel.run(call := "kaji_nb.map(['a'], 'Count.', type=int);"), tmp_path)
    oracle.reply, oracle.asked = lambda item: typed(1), []
    assert "1 failed" in kernel.run(call).text and not oracle.asked
    assert "failed" not in kernel.run(call).text and oracle.asked == ["a"]


def test_the_failed_items_alone_can_be_tried_again(kernel, oracle):
    kernel.run(CALL)
    oracle.reply = str.upper
    assert kernel.run("again = kaji_nb.map(['bad'], 'Shout it.')").status == "ok"
    assert kernel.value("again.values") == ["BAD"]


def test_another_model_does_not_inherit_a_spent_budget(kernel, oracle):
    for name in "xy":
        kernel.run(f"kaji_nb.map(range(9), 'Go.', model='openai-chat:{name}', budget=0.02, price={PRICE})")
    assert oracle.asked == list("0101")


def test_a_replay_does_not_spend_the_budget_again(kernel, oracle, tmp_path):
    call = f"%config Kaji.budget = 0.025\nkaji_nb.map(range(9), 'Say it.', price={PRICE});"
    restart_with(kernel, kernel.run(call), tmp_path)
    assert "6 of the items were not asked" in kernel.run(call).text and len(oracle.asked) == 3


def test_only_never_asks_and_off_never_replays(kernel, oracle, tmp_path):
    cell = kernel.run("kaji_nb.map(['a'], 'Shout it.')")
    restart_with(kernel, cell, tmp_path, "only")
    assert "This map has no record" in kernel.run("kaji_nb.map(['a', 'b'], 'Shout it.')").error
    assert "Remove one of the two" in kernel.run("kaji_nb.map(['a'], 'Shout it.', live=True)").error
    restart_with(kernel, cell, tmp_path, "off")
    kernel.run("kaji_nb.map(['a'], 'Shout it.')")
    assert oracle.asked == ["a", "a"]


def test_two_models_side_by_side_each_get_their_own_answers_back(kernel, oracle, tmp_path):
    kernel.run(tape := f"%kaji_tape {tmp_path}/tape.jsonl")
    for name in "xy":
        oracle.reply = lambda item, name=name: name
        kernel.run(f"kaji_nb.map(['a'], 'Who?', model='openai-chat:{name}', live=True)")
    assert len((tmp_path / "tape.jsonl").read_text().splitlines()) == 2
    kernel.run(f"{RESTART}\n{tape}")
    kernel.run("got = [kaji_nb.map(['a'], 'Who?', model=f'openai-chat:{name}').values for name in 'xy']")
    assert kernel.value("got") == [["x"], ["y"]] and len(oracle.asked) == 2


def test_the_record_holds_no_item_and_text_stays_text(kernel, oracle):
    oracle.reply = lambda item: typed("<img src=x>\x1b[2J")
    items = [f"<b>{oracle.key}</b>", *"abcd", "unshown"]
    cell = kernel.run(f"kaji_nb.map({items}, 'Go.', type=str);", allow_stdin=False)
    everything = json.dumps(cell.outputs)
    assert "&lt;img src=x&gt;" in cell.html and "<b>" not in cell.html and "\x1b" not in cell.text
    assert "unshown" not in everything and oracle.key not in everything
    assert "This output stores every answer" in cell.text and "This run has no tape" in cell.text


def test_a_large_record_stays_out_of_the_notebook(kernel, oracle):
    oracle.reply = lambda item: item * 210_000
    cell = kernel.run(call := "kaji_nb.map(range(10), 'Go on.');")
    assert "over 2 MB, so this output omits them" in cell.text and len(json.dumps(cell.outputs)) < 10_000
    assert "Replayed" in kernel.run(call).text


def test_a_wrong_key_fails_the_cell_with_one_line(kernel, oracle):
    cell = kernel.run("%env OPENAI_API_KEY=a-wrong-key-for-map\nkaji_nb.map(range(99), 'Go.')")
    assert "refused the key" in cell.error and "\n" not in cell.error and "Failed" in cell.text


def test_from_a_thread_it_still_has_the_notebooks_model(kernel, oracle):
    pool = "__import__('concurrent.futures').futures.ThreadPoolExecutor()"
    assert kernel.value(f"{pool}.submit(kaji_nb.map, ['a'], 'Go.').result().values") == ["A"]


def test_a_terminal_gets_a_bar_and_the_settings():
    code = "import kaji_nb; print(kaji_nb.map(['a', 'b'], 'Go.').values)"
    with Oracle() as oracle:
        env = os.environ | oracle.env | {"KAJI_MODEL": "openai-chat:m"}
        run = subprocess.run(
            [sys.executable, "-m", "IPython", "-c", code], env=env, capture_output=True, text=True
        )
    assert "['A', 'B']" in run.stdout and "2/2" in run.stderr


def test_a_lazy_map_is_under_the_notebooks_budget_and_tape(kernel, oracle, tmp_path):
    kernel.run(f"import dask.dataframe as dd\n%config Kaji.budget = 0.02\n%kaji_tape {tmp_path}/tape.jsonl")
    call = f"kaji_nb.map(dd.from_dict({{'a': list('abcd')}}, 2).a, 'Go.', price={PRICE}).values.compute()"
    assert kernel.value(f"list({call})") == ["A", "B", None, None]
    assert (tmp_path / "tape.jsonl").read_text().count('"answers"') == 2


def test_a_saved_digest_confirms_no_single_item(kernel, oracle, tmp_path):
    cell = kernel.run("kaji_nb.map(list('abcdefgh'), 'Go.');")
    assert digest("h") not in json.dumps(cell.outputs)
    restart_with(kernel, cell, tmp_path, "only")
    kernel.run("got = kaji_nb.map(list('hgfedcba'), 'Go.').values")
    assert kernel.value("got") == list("HGFEDCBA")
    restart_with(kernel, cell, tmp_path, "only")
    assert "no record" in kernel.run("kaji_nb.map(['h'], 'Go.')").error


def test_the_session_budget_covers_maps_and_the_status_shows_them(kernel, oracle):
    kernel.run(f"%config Kaji.price = {PRICE}\n%config Kaji.session_budget = 0.05")
    kernel.run("kaji_nb.map(range(3), 'Go.');")
    assert "Raise Kaji.session_budget" in kernel.run("kaji_nb.map(range(50), 'Go on.');").text
    assert len(oracle.asked) == 5 and "$0.0500" in kernel.run("%kaji_status").text
    assert "its budget is $0.05" in kernel.run("%kaji Hello").error


def ask_to_run(kernel, code, options):
    """The turn's model is scripted. `map` asks the oracle."""
    kernel.run(
        f"%config Kaji.price = {PRICE}\nfrom kaji_nb.testing import ScriptedProvider, ToolCall\n"
        f"script = ScriptedProvider(ToolCall('c', 'run_python', {{'code': {code!r}}}), 'Done.')"
    )
    return f"turn = kaji_nb.ask('Label them.', model=script, {options})"


def test_a_map_inside_a_turn_counts_in_its_cost_and_budget(kernel, oracle):
    ask = ask_to_run(kernel, "kaji_nb.map(range(50), 'Go.')", "allow='write', budget=0.05")
    cell = kernel.run(A_CENT_A_REQUEST + ask)
    assert len(oracle.asked) == 4 and "This turn has cost $0.05" in cell.error
    assert "$0.0500 · map: 4 items, $0.0400" in cell.text and "$0.0500" in kernel.run("%kaji_status").text


def test_a_turns_record_holds_the_answers_of_its_map(kernel, oracle, tmp_path):
    ask = ask_to_run(kernel, "got = kaji_nb.map(['a', 'b'], 'Go.').values", "allow='write'")
    restart_with(kernel, kernel.run(ask), tmp_path, "only")
    assert kernel.run(f"got = None\n{ask}").status == "ok"
    assert kernel.value("got, turn.cost") == (["A", "B"], 0) and len(oracle.asked) == 2


def test_a_model_cannot_map_values_that_it_may_not_see(kernel, oracle):
    ask = ask_to_run(kernel, "kaji_nb.map(['a'], 'Go.')", "allow='write'")
    assert "Kaji.share" in kernel.run(f"%config Kaji.share = 'schema'\n{ask}", allow_stdin=False).text
    assert not oracle.asked


def test_the_approval_shows_the_estimate(kernel, oracle):
    code = "import kaji_nb\ndf['label'] = kaji_nb.map(df['text'], 'Go.').values"
    kernel.run("import pandas as pd\ndf = pd.DataFrame({'text': list('abcab')})")
    cell = kernel.start(ask_to_run(kernel, code, ""))
    kernel.wait(lambda: "3 distinct items of 5" in cell.card and "roughly $0.0" in cell.card)
    kernel.send(cell, action="stop")
    kernel.finish(cell)
    assert not oracle.asked and "kaji_nb.map(" in kernel.value("script.requests[0].system")


def test_answers_reach_the_cache_as_they_arrive(book, oracle, tmp_path):
    oracle.reply = lambda item: Held(item) if int(item) >= 6 else item
    cell = book.kernel.start(call := "import kaji_nb\nkaji_nb.map(range(10), 'Say it.', concurrency=2);")
    book.kernel.wait(lambda: len(oracle.held) == 2)
    shutil.copytree(tmp_path / "me", tmp_path / "killed")  # All that a kernel leaves if it dies now.
    oracle.gate.open()
    book.kernel.finish(cell)
    assert len(list((tmp_path / "me").glob("records/*/*"))) == 1
    oracle.reply, oracle.asked = str, []
    book.restart("killed")
    assert "10 of 10 done" in book.kernel.run(f"%load_ext kaji_nb\n{RESTART}\n{call}").text
    assert sorted(oracle.asked) == list("6789")


def test_a_map_replays_from_the_tape_beside_a_stripped_notebook(book, oracle):
    page = book.add(call := "import kaji_nb\ngot = kaji_nb.map(['a', 'b'], 'Go.').values")
    for _ in range(2):  # The second time, only the tape has the answers.
        book.save()
        assert main(["tape", str(book.path)]) == 0
        page.outputs = []
    book.restart("student")
    book.kernel.run(f"%load_ext kaji_nb\n{RESTART}\n{call}")
    assert book.kernel.value("got") == ["A", "B"] and len(oracle.asked) == 2
