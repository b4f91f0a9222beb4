"""Replay in notebooks as people really keep them."""

import json

import pytest

from tests.support.book import Page, python
from tests.support.vendor import Call

# The log takes its samples of long output by the clock, for which `flush_at` stands in.
FLOOD = """\
output = get_ipython().magics_manager.registry["Kaji"].notebook.toolbox.capture._context._output
for n in range(30_000):
    print(n)
    if n in (12_000, flush_at):
        output._flush()"""


def replayed(cells):
    return ["Replayed" in cell.text for cell in cells]


@pytest.fixture
def three(book):
    """Three turns, of which the second was edited and the third rejected."""
    book.add("n = 20")
    book.add("%%kaji\nfirst", python("a = n + 1\nprint(a)"), "One.", clicks=["approve"])
    book.add("%%kaji\nsecond", python("b = 0"), "Two.", clicks=["edit b = n * 2"])
    book.add("%%kaji\nthird", python("del n"), "Three.", clicks=["reject keep it"])
    return book


def test_a_restart_replays_every_call_as_it_happened_and_the_next_turn_remembers(three):
    for _ in range(2):
        three.reopen()
        _, first, second, third = three.run_all()
        assert replayed([first, second, third]) == [True] * 3
        assert "edited and approved" in second.text
        assert "Rejected: keep it" in third.text
        assert "Earlier turns have changed" not in first.text + second.text + third.text
        assert three.kernel.value("n, a, b") == (20, 21, 40)
        assert three.kernel.value("__import__('kaji_nb').session().cost") == 0
        assert not three.model.requests
    three.add("%%kaji\nfourth", "Four.")
    assert all(word in three.sent for word in ("first", "One.", "b = n * 2", "keep it", "Three."))


def test_replay_needs_no_model_and_no_key(three):
    three.reopen()
    three.kernel.run("%env KAJI_MODEL=nonsense")
    assert replayed(three.run_all()[1:]) == [True] * 3


def test_only_an_edited_prompt_goes_live(three):
    three.reopen()
    three.cells[3].source = "%%kaji\nsecond, reworded"
    three.model.answer("Anew.")
    _, *cells = three.run_all()
    assert replayed(cells) == [True, False, True]
    assert len(three.model.requests) == 1
    assert ["Earlier turns have changed" in cell.text for cell in cells] == [False, False, True]


def test_deleted_and_moved_cells_leave_the_others_replaying(three):
    three.reopen()
    setup, data, _, second, third = three.cells
    three.cells = [setup, data, Page(third.source), second]  # Cut and pasted, it has a new id.
    _, *cells = three.run_all()
    assert replayed(cells) == [True, True]
    assert all("Earlier turns have changed" in cell.text for cell in cells)


def test_run_all_without_a_restart_or_a_save_replays(three):
    three.model.requests.clear()
    _, *cells = three.run_all()
    assert replayed(cells) == [True] * 3
    assert not three.model.requests
    assert not any("Earlier turns have changed" in cell.text for cell in cells)
    three.add("%%kaji\nfourth", "Four.")
    assert three.sent.count("One.") == 1


@pytest.mark.parametrize("user", ["me", "colleague"])
def test_a_run_all_that_fails_halfway_loses_no_record(three, user):
    three.cells[0].source += "\n%kaji_tape --trust"
    three.reopen(user)
    three.cells[1].source = "n = 1 / 0"
    assert [cell.status for cell in three.run_all()] == ["error"]
    three.cells[1].source = "n = 20"
    three.reopen(user)
    assert "kaji-nb/turn" not in three.path.read_text()
    assert replayed(three.run_all()[1:]) == [True] * 3


def test_stripped_outputs_and_renumbered_cells_replay_from_the_cache(three):
    three.cells = [Page(page.source, str(number)) for number, page in enumerate(three.cells)]
    three.reopen()
    assert replayed(three.run_all()[1:]) == [True] * 3


def test_the_cache_is_private_and_can_be_turned_off(three):
    files = list((three.folder / "me").rglob("*"))
    assert len([file for file in files if file.suffix == ".json"]) == 3
    assert not any(file.stat().st_mode & 0o077 for file in files)
    three.add("%config Kaji.replay_cache = False")
    three.add("%%kaji\nmore", "More.")
    assert not list((three.folder / "me").rglob("*.json"))


def test_a_deleted_cells_record_does_not_answer_a_new_cell(book):
    book.add("%%kaji\nhello", "Old.")
    del book.cells[-1]
    book.reopen()
    book.run_all()
    book.add("%%kaji\nhello", "New.")
    assert "New." in book.last.text


def test_a_newer_file_beats_the_cache_and_a_newer_cache_the_file(book):
    page = book.add("%%kaji\nhello", "Saved.")
    book.save()
    saved = book.path.read_bytes()
    book.run(page, "Unsaved.")
    book.restart()
    assert "Unsaved." in book.run_all()[0].text
    book.path.write_bytes(saved)
    book.restart()
    assert "Saved." in book.run_all()[0].text


def test_changed_data_shows_both_results_and_marks_the_answer_stale(three):
    three.reopen()
    three.cells[1].source = "n = 100"
    _, first, *later = three.run_all()
    assert (first.status, replayed(later)) == ("ok", [True, True])
    assert first.html.index("Recorded") < first.html.index(">21<") < first.html.index(">101<")
    assert "stale" in first.text and "--live" in first.text
    assert not three.model.requests
    three.cells[1].source = "n = 20"
    three.reopen()
    assert "stale" not in three.run_all()[1].text


def test_a_call_that_newly_fails_fails_the_cell_and_keeps_the_record(book):
    data = book.add("n = 1")
    page = book.add("%%kaji --allow write\ngo", python("1 / n"), python("later = 1"), "Done.")
    record = page.record
    data.source = "n = 0"
    book.reopen()
    cell = book.run_all()[-1]
    assert "A recorded run_python call now fails" in cell.error
    assert "ZeroDivisionError" in cell.text and "Skipped" in cell.text
    assert book.kernel.value("'later' in dir()") is False
    assert page.record == record


def test_only_fails_on_a_miss_and_on_any_difference(three):
    three.cells[0].source += "\n%config Kaji.replay = 'only'"
    three.cells[1].source = "n = 5"
    three.reopen()
    assert "differs from the recorded one" in three.run_all()[-1].error
    assert "has no record in book.ipynb" in three.run(Page("%%kaji\nnew")).error
    assert "'only'" in three.run(Page("%%kaji --live\nfirst")).error
    assert not three.model.requests


@pytest.mark.parametrize("how", ["%config Kaji.replay = 'off'\n%kaji hello", "%kaji --live hello"])
def test_off_and_live_ask_again(book, how):
    page = book.add("%kaji hello", "Old.")
    book.add("pass")
    page.source = how
    assert "New." in book.run(page, "New.").text


def test_two_cells_with_one_prompt_each_get_their_own_record(book):
    pages = [book.add("%%kaji\ngo on", answer) for answer in ("Alpha.", "Beta.")]
    book.reopen()
    assert [cell.text.split()[0] for cell in book.run_all()] == ["Alpha.", "Beta."]
    book.reopen()
    book.run(book.cells[0])
    assert "Beta." in book.run(pages[1]).text
    book.restart()
    book.kernel.run("%load_ext kaji_nb")  # From here on, as a front end without cell ids.
    assert [book.kernel.run(page.source).text.split()[0] for page in pages] == ["Alpha.", "Beta."]


def test_a_loop_replays_each_of_its_turns(book):
    book.add("import kaji_nb\nwords = [kaji_nb.ask('a word').text for _ in range(3)]", "x", "y", "z")
    book.reopen()
    book.run_all()
    assert book.kernel.value("words") == ["x", "y", "z"]


def test_a_cell_run_twice_in_a_row_asks_again_and_replaces_its_turn(book):
    page = book.add("%%kaji --allow write\nmake it", python("made = [1, 2]"), "First try.")
    assert "Second try." in book.run(page, "Second try.").text
    assert "First try." not in book.sent
    assert book.kernel.value("'made' in dir()") is False
    assert book.kernel.value("[t.text for t in __import__('kaji_nb').session().turns]") == [
        "First try.",
        "Second try.",
    ]
    book.reopen()
    assert "Second try." in book.run_all()[0].text


def test_failed_stopped_and_refused_turns_leave_no_record(book):
    book.model.fail(400, "No")
    failed = book.add("%%kaji\none")
    refused = Page("%%kaji\ntwo")
    assert book.run(refused, python("x = 1"), "I could not.", allow_stdin=False).status == "error"
    stopped = book.add("%%kaji\nthree", python("x = 1"), clicks=["stop"])
    assert [output["metadata"] for page in (failed, refused, stopped) for output in page.outputs] == [{}] * 3


def test_noise_is_no_difference_and_replayed_cards_are_the_same_bytes(book):
    code = "import warnings, time\nwarnings.warn(str(time.time()))\n%time x = [object()]\nprint(x)"
    book.kernel.run("flush_at = 0")
    page = book.add("%%kaji --allow write\ngo", python(code), python("x.nope"), python(FLOOD), "Done.")
    outputs = []
    for flush_at in (15_000, 29_000):
        book.reopen()
        book.kernel.run(f"flush_at = {flush_at}")
        assert "stale" not in book.run_all()[0].text
        outputs.append([(output["data"], output["metadata"]) for output in page.outputs])
    assert outputs[0] == outputs[1]


def test_which_tools_run_again(book):
    tools = "import kaji_nb\nran = []\n" + "".join(
        f"@kaji_nb.tool(risk={risk!r})\ndef {risk}_it(): ran.append({risk!r}); return 'ok'\n"
        for risk in ("read", "write", "external_effect")
    )
    book.add(tools)
    calls = [
        Call("read_it"),
        Call("write_it"),
        Call("external_effect_it"),
        Call("shell", {"command": "echo a >> f"}),
    ]
    book.add("%%kaji --allow admin\ngo", *calls, "Done.")
    book.reopen()
    cell = book.run_all()[-1]
    assert book.kernel.value("ran") == ["read", "write"]
    assert cell.text.count("Skipped, as it acts outside the kernel") == 2
    assert (book.folder / "f").read_text() == "a\n"


@pytest.mark.parametrize(
    ("now", "then", "said"),
    [
        ("old\n", "new\n", "✓"),
        ("new\n", "new\n", "already has this change"),
        ("mine\n", "mine\n", "not as it was"),
    ],
)
def test_a_file_tool_runs_again_only_if_the_file_is_as_it_was(book, now, then, said):
    (file := book.folder / "notes.txt").write_text("old\n")
    book.add(
        "%%kaji --allow write\ngo", Call("write_file", {"path": "notes.txt", "content": "new\n"}), "Done."
    )
    file.write_text(now)
    book.reopen()
    assert said in book.run_all()[0].text
    assert file.read_text() == then


def test_a_changed_attachment_is_a_difference_and_the_record_holds_no_context(book):
    (file := book.folder / "brief.txt").write_text("canary-in-file")
    book.add("value = 'canary-in-variable'")
    page = book.add("%%kaji -f brief.txt -v value\nread it", "Read.")
    assert "canary-in-file" in book.sent and "canary-in-variable" in book.sent
    assert "canary" not in json.dumps(page.outputs)
    book.reopen()
    assert "stale" not in book.run_all()[-1].text
    book.add("%%kaji\nand now?", "Still.")
    assert "canary-in-file" in book.sent
    file.unlink()
    book.reopen()
    assert "The attachment brief.txt is gone" in book.run_all()[1].text


def test_a_plot_is_stored_once_and_comes_back_when_the_notebook_is_loaded(book):
    page = book.add(
        "%%kaji --allow write\nplot", python("import matplotlib.pyplot as p\np.plot([1, 2]);"), "Up."
    )
    book.reopen()
    assert json.dumps(page.outputs).count("iVBORw0KGgo") == 1
    book.run(book.cells[0])
    assert book.kernel.run("%kaji_load book.ipynb").html.count("iVBORw0KGgo") == 1


@pytest.mark.parametrize(
    "text", ["A plain sentence. " * 100, "A paragraph of one short sentence.\n\n" * 500], ids=["one", "many"]
)
def test_a_turn_of_prose_stays_small_however_it_streamed(book, text):
    book.add("\n".join(f"variable_{n} = {n}" for n in range(300)))
    book.save()
    before = book.path.stat().st_size
    book.model.answer(*text)
    book.add("%%kaji\nsay")
    book.save()
    assert book.path.stat().st_size - before <= 4 * len(text) + 5_000


def test_a_headless_run_without_a_tape_warns_before_it_calls_the_model(kernel, model):
    model.answer("Hello.")
    first, *_ = kernel.run("%kaji hi", allow_stdin=False).outputs
    assert first["name"] == "stderr"
    assert "no tape" in first["text"] and "%kaji_tape" in first["text"]


def test_a_word_in_another_cell_does_not_bring_back_a_deleted_cells_code(book):
    book.add("rows = [1]  # clean later")
    book.add("%%kaji --allow write\nclean", python("rows.clear()"), "Old.")
    del book.cells[-1]
    book.reopen()
    book.run_all()
    book.add("%%kaji\nclean", "New.")
    assert book.kernel.value("rows") == [1]


def test_a_replaced_answer_does_not_come_back_from_the_cache_when_ids_change(book):
    book.add("%%kaji\nhello", "Old.")
    book.reopen()
    book.run(book.cells[0])
    book.cells[1] = Page("%%kaji --live\nhello")
    book.run(book.cells[1], "New.")
    book.cells[1] = Page("%%kaji\nhello")
    book.reopen()
    assert "New." in book.run_all()[0].text


def test_run_all_replays_without_cell_ids_and_without_a_restart(kernel, model):
    model.answer("Once.")
    cells = [kernel.run(code) for _ in range(2) for code in ("%load_ext kaji_nb", "%kaji hello")]
    assert replayed(cells[1::2]) == [False, True]


def test_running_a_stopped_replay_again_finishes_it(book):
    page = book.add("%%kaji --allow write\ngo", python("x = 1"), "Done.")
    book.reopen("colleague")
    book.run(book.cells[0])
    assert book.run(page, clicks=["stop"]).status == "error"
    assert "Replayed" in book.run(page, clicks=["approve"]).text


def test_a_turn_that_reads_a_file_and_then_changes_it_is_not_stale(book):
    (book.folder / "a.txt").write_text("old")
    calls = Call("read_file", {"path": "./a.txt"}), Call("write_file", {"path": "a.txt", "content": "newer"})
    book.add("%%kaji --allow write\ngo", Call("list_files"), *calls, "Done.")
    book.reopen()
    assert "stale" not in book.run_all()[0].text


def test_a_reset_session_is_forgotten_by_the_cell_that_used_it(book):
    page = book.add("%kaji -s a one", "One.")
    book.add("%kaji_reset -s a")
    page.source = "%kaji two"
    book.run(page, "Two.")
    book.add("%kaji -s a three", "Three.")
    assert book.kernel.run("%kaji_undo -s a").status == "ok"


def test_a_tool_gets_its_arguments_as_they_were_after_a_browser_has_saved_them(book):
    book.add("import kaji_nb\n@kaji_nb.tool(risk='read')\ndef rank(by: dict): return [repr(by), 1.7e18]")
    page = book.add("%%kaji\nrank", Call("rank", {"by": {"region": 1.0, "date": -1}}), "Ranked.")
    whole = lambda text: int(float(text)) if float(text).is_integer() else float(text)  # noqa: E731
    page.outputs = json.loads(json.dumps(page.outputs), parse_float=whole)
    book.reopen()
    cell = book.run_all()[-1]
    assert "{'region': 1.0, 'date': -1}" in cell.text and "stale" not in cell.text
    assert cell.status == "ok"


def test_a_notebook_that_was_renamed_under_its_kernel_still_replays(book):
    book.add("%%kaji\nhello", "Saved.")
    book.reopen("colleague")
    book.path.rename(book.folder / "renamed.ipynb")
    (book.folder / "newer.ipynb").write_text('{"cells": []}')
    assert replayed(book.run_all()) == [True]


def test_a_copy_that_names_its_original_as_the_tape_is_told_so(book):
    book.cells[0].source += "\n%kaji_tape original.ipynb"
    book.reopen()
    assert "name it: book.ipynb" in book.run(book.cells[0]).error
    (book.folder / "original.ipynb").write_bytes(book.path.read_bytes())
    assert "This is a copy of original.ipynb" in book.run(book.cells[0]).text


def test_without_cell_ids_a_newer_file_still_beats_the_cache(book):
    book.model.answer("Mine.")
    book.kernel.run("%kaji hello")
    book.restart("colleague")
    book.run(book.cells[0])
    book.add("%kaji hello", "Theirs.")
    book.reopen()
    assert "Theirs." in book.kernel.run("%load_ext kaji_nb\n%kaji hello").text


def test_a_replay_does_not_write_to_the_cache_again(three):
    def cached():
        return {file: file.stat().st_ino for file in (three.folder / "me").rglob("*.json")}

    before = cached()
    three.reopen()
    three.run_all()
    assert cached() == before


def test_a_new_cell_that_asks_the_same_live_leaves_the_old_cell_its_record(book):
    page = book.add("%kaji hello", "First.")
    book.reopen()
    book.run(book.cells[0])
    book.add("%kaji --live hello", "Second.")
    assert "First." in book.run(page).text


def test_a_listing_is_stale_when_the_data_changes_and_not_when_the_notebook_grows(book):
    (book.folder / "data.csv").write_text("1")
    (book.folder / "me").mkdir(exist_ok=True)
    book.add("%%kaji\nwhat is here?", Call("list_files"), "One table.")
    texts = []
    for data in ("1", "1", "1,2"):
        (book.folder / "data.csv").write_text(data)
        book.reopen()
        texts.append(book.run_all()[0].text)
    assert ["stale" in text for text in texts] == [False, False, True]
    assert texts[0] == texts[1]


def test_windows_line_ends_in_a_prompt_match_too(book):
    page = book.add("%%kaji\nhello\nthere", "Hi.")
    page.source = page.source.replace("\n", "\r\n")
    book.reopen()
    assert replayed(book.run_all()) == [True]


def test_a_notebook_that_is_still_an_empty_file_asks_the_model(book):
    book.path.touch()
    book.restart()
    book.run(book.cells[0])
    book.add("%kaji hello", "Hi.")
    assert book.last.status == "ok"
