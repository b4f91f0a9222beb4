from tests.notebook.tools.kit import effects, interrupt, run, start, turn
from tests.support.vendor import Call

DATA = """\
import numpy as np, pandas as pd, polars as pl, sqlite3
df = alias = pd.DataFrame({'price': [1.0, None, 3.0]})
wide, grid, tmp = pl.DataFrame({'a': [1]}), np.zeros(2), 'scratch'
items, table, tags = [1], {'k': [1]}, {1}
db = sqlite3.connect(':memory:')
"""


def undo(kernel, options="", **request):
    return run(kernel, f"%kaji_undo {options}", **request).text


def write(path, content):
    return Call("write_file", {"path": path, "content": content})


def test_a_turn_shows_its_effects_and_is_taken_back(kernel, model):
    run(kernel, DATA)
    first = "df.dropna(inplace=True)\ndf['margin'] = 2\nmodel = object()\ndel tmp"
    second = "wide[0, 'a'] = 5; grid += 1; items += [2]; table['k'].pop(); tags.clear(); db.commit()"
    cell = turn(kernel, model, first, second)
    assert "`df` 3 → 2 rows, + column `margin`; new `model`; deleted `tmp`" in cell.text
    assert "<code>margin</code>" in cell.html
    logged = kernel.value("[event.id for event in kaji_nb.session().events]")

    said = undo(kernel)

    assert kernel.value("df is alias, alias.shape, tmp, 'model' in globals()") == (
        True,
        (3, 1),
        "scratch",
        False,
    )
    assert kernel.value("wide.item(), grid.tolist(), items, table, tags") == (1, [0, 0], [1], {"k": [1]}, {1})
    assert "Restored `df`, `tmp`, `grid`, `items`, `table`, `tags`, `wide`.\nRemoved `model`." in said
    assert "`db` (Connection objects cannot be copied safely)" in said
    assert (
        said.startswith("Undid “Do step 0”, and")
        and "directory stays" in said
        and "runs that turn again" in said
    )
    assert kernel.value("[event.id for event in kaji_nb.session().events[:-1]]") == logged
    assert kernel.value("kaji_nb.session().events[-1].reason") == "undo"
    turn(kernel, model)
    assert "dropna" not in str(model.requests[-1]["messages"])


def test_undo_can_be_repeated_over_variables_files_and_answers(kernel, model):
    (old := kernel.folder / "old.txt").write_bytes(b"one\r\n")
    run(kernel, "n, answer = 1, 'mine'")
    turn(kernel, model, "n = 2", write("old.txt", "two\n"), write("old.txt", "three\n"))
    turn(kernel, model, "n = 3", write("made/in/turn.txt", ""), options="--allow write --into answer")
    assert kernel.value("n, answer") == (3, "Done.")
    assert "Removed made/in/turn.txt." in undo(kernel)
    assert kernel.value("n, answer") == (2, "mine") and not (kernel.folder / "made").exists()
    assert "Restored `n`, old.txt." in undo(kernel)
    assert kernel.value("n") == 1 and old.read_bytes() == b"one\r\n"
    assert undo(kernel) == "There is no turn to undo."


def test_code_that_fails_or_is_interrupted_has_effects_too(kernel, model):
    run(kernel, "items = []")
    turn(kernel, model, "items.append(1)\n1 / 0")
    assert effects(kernel) == "`items` 0 → 1 item"
    cell = start(kernel, model, "import time\nitems.append(2)\nprint('half' + 'way')\ntime.sleep(600)")
    interrupt(kernel, cell, after="halfway")
    assert "`items` 1 → 2 items" in cell.text
    undo(kernel)
    assert kernel.value("items") == [1]


def test_a_users_tool_that_raises_has_effects_too(kernel, model):
    run(
        kernel,
        "log = []\n@kaji_nb.tool(risk='write')\ndef note(): global n; n = 1; log.append(1); 1 / 0",
    )
    turn(kernel, model, Call("note"))
    assert effects(kernel) == "`log` 0 → 1 item; new `n`"


def test_it_asks_before_it_overwrites_the_users_change(kernel, model):
    for answer, expected in [("n", [1, 2, 3]), ("y", [1])]:
        run(kernel, "items, other = [1], 0")
        turn(kernel, model, "items.append(2); other = 1")
        run(kernel, "items.append(3)")
        cell = kernel.start("%kaji_undo")
        assert kernel.type(answer).startswith("`items` may have changed since")
        assert "--force" not in kernel.finish(cell).text
        assert kernel.value("items, other") == (expected, 0)


def test_an_interrupt_at_the_question_undoes_nothing(kernel, model):
    turn(kernel, model, "a = b = 1")
    run(kernel, "a = 2")
    cell = kernel.start("%kaji_undo")
    kernel.wait(lambda: kernel.prompts)
    kernel.manager.interrupt_kernel()
    kernel.finish(cell)
    assert kernel.value("a, b") == (2, 1)
    assert "Removed `a`, `b`." in undo(kernel, "--force")


def test_headless_it_spares_the_users_change_and_its_advice_works(kernel, model):
    options = "-s side --allow write"
    turn(kernel, model, "earlier = 1; n = 1", options=options)
    turn(kernel, model, "n = 2; extra = 1", write("draft.txt", "theirs"), options=options)
    run(kernel, "n = 99")
    (draft := kernel.folder / "draft.txt").write_text("mine")

    said = undo(kernel, "-s side", allow_stdin=False)
    assert "Left alone, because of later changes: `n`, draft.txt." in said
    assert kernel.value("n, 'extra' in globals()") == (99, False) and draft.read_text() == "mine"

    assert "run %kaji_undo -s side --force next" in said
    undo(kernel, "-s side --force", allow_stdin=False)
    assert kernel.value("n, earlier") == (1, 1) and not draft.exists()
    assert "Removed `earlier`, `n`." in undo(kernel, "-s side", allow_stdin=False)


def test_after_another_turn_force_means_that_turn(kernel, model):
    turn(kernel, model, "n = 1")
    run(kernel, "n = 99")
    undo(kernel, allow_stdin=False)
    turn(kernel, model)
    assert undo(kernel, "--force").startswith("Undid") and kernel.value("n") == 99


def test_it_says_what_did_not_fit_the_budget(kernel, model):
    run(kernel, "%config Kaji.undo_memory = 1000\nbig = 'x' * 5000")
    turn(kernel, model, "big = 'short'")
    assert "Not restored: `big` (it did not fit in Kaji.undo_memory)." in undo(kernel)
    assert kernel.value("big") == "short"


def test_a_replayed_turn_has_the_same_effects_and_can_be_undone(kernel, model, tmp_path):
    model.answer(Call("run_python", {"code": "items.append(2); made = 1"}))
    model.answer("Done.")
    for _ in range(2):
        run(
            kernel,
            f"%reset -f\n%reload_ext kaji_nb\nimport kaji_nb\nitems = [1]\n%kaji_tape {tmp_path}/t.jsonl",
        )
        cell = run(kernel, "%%kaji --allow write\nGrow it.")
        assert effects(kernel) == "`items` 1 → 2 items; new `made`"
    assert "Replayed" in cell.text
    undo(kernel)
    assert kernel.value("items") == [1]


def test_it_tells_a_change_that_it_saw_from_one_that_it_cannot_rule_out(kernel, model):
    run(kernel, "class Box: pass\nopened, untouched = Box(), Box()\nshelf = [Box()]")
    turn(kernel, model, "opened.lid = untouched; shelf.pop()")
    said = undo(kernel)
    assert "Not restored: `opened` (" in said and "changed it in place: `untouched` (" in said
    assert "Restored `shelf`." in said and "only in part: `shelf` (Box objects" in said
    assert "What code did to databases" in said


def test_what_a_later_call_changes_through_a_view_or_a_function_is_not_the_users_change(kernel, model):
    run(kernel, "import numpy as np\ngrid = np.arange(4)\nend = grid[2:]")
    turn(kernel, model, "end[:] = 0; log = []\ndef note(): log.append(1)", "grid += 1; note()")
    assert "Left alone" not in undo(kernel, allow_stdin=False)
    assert kernel.value("grid.tolist(), 'log' in globals()") == ([0, 1, 2, 3], False)


def test_the_next_prompt_does_not_repeat_what_earlier_turns_told(kernel, model):
    for code in ("first = 1", "second = 2"):
        run(kernel, code)
        turn(kernel, model)
    undo(kernel)
    turn(kernel, model)
    assert [str(model.requests[-1]).count(code) for code in ("first = 1", "second = 2")] == [1, 1]


def test_the_approval_and_the_row_say_what_there_is_no_room_for(kernel, model):
    run(kernel, "%config Kaji.undo_memory = 1000\nbig = bytearray(5000)")
    cell = start(kernel, model, "big[0] = 1", options="")
    kernel.wait(lambda: cell.question(None))
    assert "Undo cannot take back changes inside" in cell.card
    kernel.click(cell, "approve")
    assert "inside `big` (it did not fit in Kaji.undo_memory)" in kernel.finish(cell).text


def test_a_file_that_code_wrote_is_shown_and_restored(kernel, model):
    (out := kernel.folder / "out.csv").write_text("old")
    run(kernel, "import pandas as pd\ndef keep(): pd.DataFrame({'a': [1]}).to_csv('out.csv')")
    assert "wrote `out.csv`" in turn(kernel, model, "keep()").text
    assert "Restored `out.csv`." in undo(kernel) and out.read_text() == "old"


def test_it_asks_about_an_object_that_it_cannot_see_into_once_a_cell_has_named_it(kernel, model):
    turn(kernel, model, "import io\nlog, unused = io.StringIO(), io.StringIO()")
    run(kernel, "log.write('an hour of notes')")
    said = undo(kernel, allow_stdin=False)
    assert "Removed `unused`." in said and kernel.value("log.getvalue()") == "an hour of notes"


def test_a_write_that_a_replay_skipped_is_named(kernel, model, tmp_path):
    (kernel.folder / "notes.txt").write_text("old")
    model.answer(write("notes.txt", "new"))
    model.answer("Done.")
    for _ in range(2):
        run(kernel, f"%reload_ext kaji_nb\n%kaji_tape {tmp_path}/t.jsonl")
        run(kernel, "%%kaji --allow write\nRewrite the notes.")
    assert "Not restored: notes.txt (an earlier kernel changed it)." in undo(kernel)
