"""No hidden state: Restart & Run All gives what the kernel held, or a card has said that it will not."""

import json
import random

import pytest

from tests.support.book import Page, python


def turn(book, code, prompt=None, options=""):
    source = f"%%kaji --allow write {options}\n{prompt or f'Step {len(book.cells)}.'}"
    return book.add(source, python(code), "Done.")


def after_restart(book, expression):
    book.reopen()
    cells = book.run_all()
    assert [cell.error for cell in cells if cell.status != "ok"] == []
    assert not book.model.requests
    return book.kernel.value(expression)


@pytest.fixture
def two(book):
    book.add("a = []")
    return turn(book, "a.append(1)"), turn(book, "a.append(2)")


def test_an_undo_whose_turn_is_deleted_undoes_nothing(book, two):
    undo = book.add("%kaji_undo")
    book.delete(two[1])
    assert after_restart(book, "a") == [1]
    assert "“Step 3” that this cell undid is gone" in undo.text


def test_an_undo_spares_the_corrected_turn(book, two):
    book.add("%kaji_undo")
    two[1].source += " But with 3."
    assert "Run All" not in book.run(two[1], python("a.append(3)"), "Done.").text
    assert book.kernel.value("a") == after_restart(book, "a") == [1, 3]


def test_an_undo_that_ran_twice_repeats_both_also_from_the_cache(book, two):
    undo = book.add("%kaji_undo")
    book.run(undo)
    assert book.kernel.value("a") == after_restart(book, "a") == []
    undo.outputs = []
    assert after_restart(book, "a") == []


@pytest.mark.parametrize(("answer", "expected"), [("y", [1]), ("n", [1, 2, 9])])
def test_an_undo_remembers_the_users_answer(book, two, answer, expected):
    book.add("a.append(9)")
    book.add("%kaji_undo", typed=answer)
    assert book.kernel.value("a") == after_restart(book, "a") == expected


def test_an_undo_without_cell_ids_takes_its_receipt_in_order(book, two):
    book.add("%kaji_undo")
    book.delete(two[1])
    book.reopen("colleague")
    for source in ["%load_ext kaji_nb\n%kaji_tape --trust", *(page.source for page in book.cells[1:])]:
        book.kernel.run(source)
    assert book.kernel.value("a") == [1]


def test_an_undo_in_a_console_does_not_repeat_that_of_the_notebook(book, two):
    book.add("%kaji_undo")
    book.kernel.run("%kaji_undo")
    assert book.kernel.value("a") == []


def test_replaying_an_undone_turn_says_that_run_all_undoes_it(book, two):
    book.add("%kaji_undo")
    assert "another cell takes this turn back" in book.run(two[1]).text


def test_code_is_inserted_once(book):
    book.add("total = 120")
    turn(book, "total *= 2")
    book.add("%kaji_history --code")
    assert "would both run" in book.last.text
    assert [each["text"] for each in book.last.reply["payload"]] == ["total *= 2"]
    book.reopen()
    assert [cell.reply["payload"] for cell in book.run_all()] == [[], [], []]


def test_asking_again_takes_the_old_turn_back_and_undo_then_reaches_the_start(book):
    turn(book, "older = 1")
    book.add("x = [1]")
    page = turn(book, "x.append(2); first = 1", options="-v x")
    assert "Run All" not in book.run(page, python("x.append(3)"), "Done.").text
    assert "[1, 2]" not in book.sent
    assert book.kernel.value("x, 'first' in dir()") == ([1, 3], False)
    book.add("%kaji_undo")
    assert book.kernel.value("x, older") == ([1], 1)


def test_a_mistyped_option_takes_nothing_back_and_keeps_the_record(book):
    page = turn(book, "made = 1")
    record, page.source = page.record, page.source.replace("write", "write --allow nonsense")
    assert book.run(page).status == "error"
    assert book.kernel.value("made") == 1 and page.record == record


def test_a_cell_that_sets_what_the_turn_left_has_the_last_word(book):
    data = book.add("n = 1")
    page = turn(book, "n += 1")
    data.source = "n = 2"
    book.run(data)
    assert "Run All" not in book.run(page).text
    assert book.kernel.value("n") == after_restart(book, "n") == 3


def test_what_cannot_be_taken_back_is_said_to_the_user_and_the_model(book, two):
    two[0].source += " Again."
    said = book.run(two[0], python("a.append(3)"), "Done.").text
    assert "Run All will differ" in said and "`a`" in said
    assert "could not be taken back: `a`" in book.sent


def test_run_all_in_the_same_kernel_has_nothing_to_warn_of(book, two):
    book.add("b = a + [0]\na.append(5)")
    turn(book, "made = [len(b)]")
    book.add("made.append(1)")
    for _ in range(2):
        assert not any("Run All" in cell.text for cell in book.run_all())
        assert book.kernel.value("a, made") == ([1, 2, 5], [3, 1])


def test_a_deleted_turn_is_told_once_and_left_out_of_exports(book, two):
    book.delete(two[0])
    book.add("pass")
    assert "Run All will differ: a turn changed `a`" in book.last.text
    book.add("%kaji_save a.py")
    assert "Run All" not in book.last.text
    assert "append(1)" not in (book.folder / "a.py").read_text()


def test_a_stopped_turn_says_what_it_leaves(book):
    book.add("%%kaji\nGo.", python("made = 1"), python("more = 1"), clicks=["approve", "stop"])
    assert "Run All will differ: this turn changed `made`" in book.last.text


@pytest.mark.parametrize("command", ["undo", "reset", "fork", "history --code"])
def test_a_turn_cannot_change_its_own_conversation(book, command):
    turn(book, "kept = 1")
    turn(book, f"%kaji_{command}")
    assert book.last.status == "ok" and "Another turn is running" in book.sent
    book.add("%kaji Next.", "Fine.")
    assert book.last.status == "ok" and "kept = 1" in book.sent


def test_numbers_forks_and_exports_go_by_the_notebook_as_it_stands(book):
    book.add("prices = [1]")
    pages = [turn(book, f"prices[0] *= {n}", word) for n, word in [(2, "red"), (3, "green"), (5, "blue")]]
    book.run_all()
    pages[0].source += " again"
    book.run(pages[0], python("prices[0] *= 7"), "Done.")
    book.add("%kaji_save b.py\n%kaji_history")
    script = (book.folder / "b.py").read_text()
    assert [line[-1] for line in script.splitlines() if "*=" in line] == list("735")
    assert "[1] red again" in book.last.text and "[4]" not in book.last.text
    assert "from 1 to 3" in book.run(Page("%kaji_fork 4 other")).error
    book.add("%kaji_fork 2 other")
    book.add("%kaji -s other yellow", "Seen.")
    assert (
        "red again" in book.sent and "green" in book.sent and "blue" not in book.sent.split("<notebook>")[0]
    )


@pytest.mark.parametrize("restarts", [False, True])
def test_loading_and_saving_one_file_does_not_grow_it(book, restarts):
    book.add("%kaji Old.", "Seen.")
    book.add("%kaji_save s.jsonl")
    del book.cells[1:]
    book.reopen()
    book.run_all()
    book.add("%kaji_load s.jsonl")
    book.add("%kaji New.", "Seen.")
    book.add("%kaji_save s.jsonl")
    for _ in range(2):
        if restarts:
            book.reopen()
        assert book.run_all()[-1].status == "ok"
        assert (book.folder / "s.jsonl").read_text().count('"user.message"') == 2


def test_a_reset_repeats_on_its_own_turns_alone(book):
    book.add("%kaji One.", "Forget this.")
    reset = book.add("%kaji_reset")
    book.add("%kaji Two.", "Keep this.")
    assert "Left out 1 turn" in book.run(reset).text
    book.reopen()
    assert "starts afresh" in book.run_all()[1].text
    assert "starts afresh" in book.run_all()[1].text
    book.add("%kaji And?", "Seen.")
    assert "Keep this" in book.sent and "Forget this" not in book.sent


@pytest.mark.parametrize("name", ["a.py", "a.md", "a.txt", "a.html", "a.json", "a.jsonl"])
def test_save_replaces_only_what_it_wrote(book, name):
    turn(book, "x = 1")
    (file := book.folder / name).write_text("mine")
    assert "--force" in book.kernel.run(f"%kaji_save {name}").error and file.read_text() == "mine"
    assert book.kernel.run(f"%kaji_save {name} --force\n%kaji_save {name}").status == "ok"
    book.kernel.run(f"%env KAJI_DATA_DIR={book.folder / 'colleague'}")
    assert book.kernel.run(f"%kaji_save {name}").status == "ok"
    file.write_text(edited := file.read_text() + "# mine\n")
    assert book.kernel.run(f"%kaji_save {name}").status == "error" and file.read_text() == edited


def test_records_are_found_after_a_rename_and_cleared_outputs(book, two):
    for page in book.cells:
        page.outputs = []
    book.path = book.folder / "renamed.ipynb"
    assert after_restart(book, "a") == [1, 2]


def test_a_damaged_receipt_acts_as_a_first_run(book, two):
    undo = book.add("%kaji_undo")
    undo.record["turns"] = json.loads("[3]")
    book.cells[0].source += "\n%kaji_tape --trust"
    book.reopen("colleague")
    book.run_all()
    assert book.kernel.value("a") == [1]


CODES = ["a.append({k})", "n = n * 2 + {k}", "d['k{k}'] = len(a)", "made{k} = n", "a = a + [n]", "print({k})"]
STATE = "sorted((k, v) for k, v in globals().items() if k in ('a', 'n', 'd', 'seen') or k[:4] == 'made')"


class RandomUser:
    """Does one thing at a time to a notebook, and notes whether it was ever warned."""

    def __init__(self, book, seed):
        self.book, self.random, self.turns = book, random.Random(seed), []
        self.done, self.is_warned = [], False
        book.add("a, n, d, seen = [], 1, {}, []")

    def act(self):
        acts = ["ask", "ask", "undo", "look", *["again", "edit", "replay", "delete"] * bool(self.turns)]
        self.done.append(name := self.random.choice(acts))
        cell = getattr(self, name)()
        self.is_warned |= any(f"Run All {verb} differ" in cell.text for verb in ("will", "may"))

    def answer(self, page):
        code = self.random.choice(CODES).format(k=len(self.done))
        click = self.random.choice([*["approve"] * 10, "reject no", "stop"])
        self.done.append(f"{self.book.cells.index(page)}: {code} {click}")
        return self.book.run(page, python(code), *["Done."] * (click != "stop"), clicks=[click])

    def pick(self):
        return self.turns[-1] if self.random.random() < 0.7 else self.random.choice(self.turns)

    def ask(self):
        self.turns.append(page := Page(f"%%kaji\nTask {len(self.done)}"))
        self.book.cells.append(page)
        return self.answer(page)

    def again(self):
        page = self.pick()
        page.source, source = page.source.replace("%%kaji", "%%kaji --live"), page.source
        cell, page.source = self.answer(page), source
        return cell

    def edit(self):
        (page := self.pick()).source += "!"
        return self.answer(page)

    def replay(self):
        if not (page := self.pick()).outputs or "kaji" not in page.outputs[0]["metadata"]:
            return self.answer(page)
        first = self.book.run(Page("pass"))
        return first if "Run All" in first.text else self.book.run(page)

    def undo(self):
        self.book.add(self.random.choice(["%kaji_undo", "%kaji_undo --force"]), allow_stdin=False)
        return self.book.last

    def look(self):
        self.book.add(self.random.choice(["seen.append(len(a))", "n += 1", "a.append(0)"]))
        return self.book.last

    def delete(self):
        self.turns.remove(page := self.pick())
        self.book.delete(page)
        return self.book.run(Page("pass"))


@pytest.mark.slow
def test_any_mix_of_actions_runs_again_alike_or_was_warned_of(book):
    compared = 0
    for seed in range(SEEDS := 20):
        del book.cells[1:]
        book.reopen(f"user{seed}")
        book.run_all()
        user = RandomUser(book, seed)
        for _ in range(6):
            user.act()
        if not user.is_warned:
            held = book.kernel.value(STATE)
            book.reopen(f"user{seed}")
            assert [cell.error for cell in book.run_all() if cell.error] == [], (seed, user.done)
            assert book.kernel.value(STATE) == held, (seed, user.done)
            compared += 1
    assert compared >= SEEDS // 3  # A warning on every card would pass too.
