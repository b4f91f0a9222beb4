import json

from tests.support.book import python

ASK = "%%kaji --allow write\nCount."


def test_keep_at_once(sheet):
    sheet.type("log = []")
    sheet.type("%%kaji --keep --allow write --into said\nCount.", python("log.append(1)\nlen(log)"), "One.")
    assert sheet.sources == ["log = []", "> Count.", "log.append(1)\nlen(log)", "said = 'One.'", "One."]
    assert len(sheet.cells) == 6 and sheet.text(sheet.cells[3]["id"]) == "1"
    sheet.run_all()
    assert sheet.kernel.value("log") == [1]


def test_an_undo_says_that_kept_cells_stay(sheet):
    sheet.type("log = []")
    sheet.type(ASK, python("log.append(1)"), "One.")
    assert "this cell then undoes it" in sheet.type("%kaji_undo").text
    sheet.type("%%kaji --keep --allow write\nAgain.", python("log.append(2)"), "Two.")
    assert "Run All will differ: the cells that hold" in sheet.type("%kaji_undo").text
    assert sheet.kernel.value("log") == [] and "log.append(2)" in sheet.sources


def test_the_command_keeps_a_turn_or_all_and_removes_itself(sheet):
    for n in (1, 2, 3):
        sheet.type(f"{ASK} {n}", python(f"x = {n}"), f"Answer {n}.")
    sheet.type("%kaji_keep 2")
    assert sheet.sources == ["> Count. 2", "x = 2", "Answer 2."] and len(sheet.cells) == 6
    sheet.kernel.run("%reload_ext kaji_nb")
    sheet.type("%kaji_keep --all")
    assert sheet.sources[1::3] == ["x = 1", "x = 2", "x = 3"] and len(sheet.cells) == 10


def test_nothing_of_the_users_is_lost_to_keeping(sheet):
    assert "cell to itself" in sheet.type("x = 1\n%kaji --keep Hello").error
    sheet.type(ASK, "One.", id="ask")
    assert "cell to itself" in sheet.type("y = 1\n%kaji_keep").error
    assert "no turn 2" in sheet.type("%kaji_keep 2").error
    sheet["ask"]["source"] += " And more."
    assert "has changed since its answer" in sheet.type("%kaji_keep").error
    sheet["ask"]["source"] = ASK
    sheet.type("%kaji_undo")
    assert "undoes a turn" in sheet.type("%kaji_keep --all").error
    assert sheet["ask"]["outputs"]


def test_other_front_ends_get_one_cell(book):
    book.add(ASK, python("x = 1"), "One.")
    book.add("%kaji_keep")
    assert book.last.reply["payload"][0]["text"] == "# > Count.\n\nx = 1\n\n# One."
    assert "Delete the prompt's cell" in book.last.text


def test_the_buttons_plan_repeats_no_long_text_and_no_picture(sheet):
    prose = " ".join(f"word{n}" for n in range(3000))
    code = f"# {prose[:3000]}\nimport matplotlib.pyplot as plt\nprint('{prose[-900:]}')\nplt.plot([1, 2]);"
    sheet.type(f"{ASK} {prose[:2000]}", python(code), prose, id="ask")
    plan = sheet["ask"]["outputs"][0]["metadata"]["kaji_keep"]
    assert len(json.dumps(plan)) < 2500 and '{"picture": "0.0"}' in json.dumps(plan)
    sheet.type("pass")
    sheet.run("ask")
    assert sheet["ask"]["outputs"][0]["metadata"]["kaji_keep"] == plan
