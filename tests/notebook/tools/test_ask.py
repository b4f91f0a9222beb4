from tests.support.vendor import Call

QUESTION = Call("ask_user", {"question": "Which year?", "choices": ["2023", "2024"]})


def test_an_answer_is_recorded_and_replays_unasked_to_the_same_card(book):
    page = book.add("%kaji Sum it", QUESTION, "Done.", clicks=["answer 2024"])
    assert book.model.requests[-1]["messages"][-1]["content"] == "2024"
    saved = [(output["data"], output["metadata"]) for output in page.outputs]

    book.reopen()
    [cell] = book.run_all()

    assert cell.replayed and not book.model.requests
    assert [(output["data"], output["metadata"]) for output in page.outputs] == saved


def test_the_model_is_told_of_a_skip_and_that_nobody_can_answer(book):
    page = book.add("%kaji --live Sum it", QUESTION, "Done.", clicks=["reject"])
    assert "The user skipped the question" in book.sent

    assert book.run(page, QUESTION, "Done.", allow_stdin=False).status == "ok"
    assert "Nobody can answer here" in book.sent


def test_without_buttons_a_choice_is_typed_by_its_number(book):
    book.kernel.hide_widgets()
    book.model.answer(QUESTION)
    book.model.answer("Done.")
    cell = book.kernel.start("%kaji Sum it")

    assert "Which year?\n  1. 2023\n  2. 2024" in book.kernel.type("2")
    book.kernel.finish(cell)
    assert book.model.requests[-1]["messages"][-1]["content"] == "2024"
