"""What a session remembers of each run of a cell."""

from tests.support.book import python


def told(book):
    return [book.sent.count(f"{name} = 1") for name in ("first", "second", "third")]


def test_the_model_is_told_again_only_what_left_with_a_turn(book):
    pages = []
    for name in ("first", "second", "third"):
        book.add(f"{name} = 1")
        pages.append(book.add(f"%kaji After the {name}", "Seen."))
    book.run(pages[2], "Again.")
    assert told(book) == [1, 1, 1]
    pages[1].source += " again"
    book.run(pages[1], "Again.")
    assert "second = 1" in str(book.model.requests[-1]["messages"][-1])


def test_each_session_is_told_of_the_kernel_and_a_reset_one_again(book):
    book.add("first = 1")
    for source in ("%kaji One", "%kaji -s other Two", "%kaji_reset\n%kaji Three"):
        book.add(source, "Seen.")
        assert told(book)[0] == 1


def test_execute_leaves_a_session_of_any_name_its_undo(book):
    book.add("%kaji -s executions --allow write Go", python("made = 1"), "Done.")
    tool = "kaji_nb.tool(risk='read', name='look')(lambda: 1)"
    book.add(f"import kaji_nb\nkaji_nb.execute({tool}, {{}}, principal='me', key={str(book.folder)!r});")
    book.add("%kaji_undo -s executions")
    assert "Removed `made`" in book.last.text


def test_a_model_that_is_neither_a_spec_nor_a_provider_is_refused(book):
    book.add("import kaji_nb\nkaji_nb.ask('Hello', model=object())")
    assert book.last.error.startswith("KajiError")
