"""Masks change what is sent, saved and shown, and never what runs, is bound or is written."""

import json
import re

import pytest

from tests.support.book import python
from tests.support.vendor import Call

GO = "%kaji --allow admin Go."
SHEET = "1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms"


def everything(book):
    return json.dumps([book.model.requests, book.last.outputs])


def inserted(cell):
    (reply,) = (m["content"] for m in cell.messages if m["msg_type"] == "execute_reply")
    return reply["payload"][0]["text"]


def test_files_the_environment_and_the_users_tools_are_masked_alike(book):
    token = "ghp_" + "a1B2" * 9
    (book.folder / "config.yaml").write_text(
        f"password: plum-4417\nurl: mysql://app:fig-3310@db/x\nt: {token}"
    )
    book.add("""
import kaji_nb, os
db_password = "kiwi" + "-7781"
@kaji_nb.tool(risk="read")
def settings(): return {"it": db_password}
@kaji_nb.tool(risk="read")
async def later(): return db_password
""")
    code = "os.environ['A_URL'] = 'mysql://a:lime' + '-90@db'\nprint(os.environ.pop('A_URL'))"
    calls = Call("read_file", {"path": "config.yaml"}), python(code), Call("settings", {}), Call("later", {})
    book.add(GO, *calls, "Done.")
    assert not [s for s in ("plum-4417", "fig-3310", token, "kiwi-7781", "lime-90") if s in everything(book)]
    assert book.sent.count("[redacted]") >= 6


def test_what_is_typed_at_a_hidden_prompt_is_a_secret_under_any_name(book):
    cell = book.kernel.start("from getpass import getpass\nboth = [getpass()]\np = both[0]\nprint(p)")
    book.kernel.type("tulip")
    book.kernel.finish(cell)
    book.add(GO, python("print(both)"), "Done.")
    assert "tulip" not in everything(book) and "- both" in book.sent


@pytest.mark.parametrize(
    "code",
    [
        "password = open('pw.txt').read(); print(password); time.sleep(0.1)",
        "print(open('pw.txt').read()); display(open('pw.txt').read()); time.sleep(0.1)\n"
        "password = open('pw.txt').read()",
    ],
)
def test_a_secret_that_a_call_loads_and_prints_is_not_in_its_card(book, code):
    (book.folder / "pw.txt").write_text("tulip-4471-x")
    book.add(GO, python(f"import time\n{code}"), "Done.")
    assert "tulip" not in everything(book) and "[redacted]" in book.last.text


def test_a_plain_word_stays_in_data_code_and_values(book):
    book.add("import os\nos.environ['JWT_SECRET'] = 'devel' + 'opment'\nstages = ['development'] * 2")
    calls = python("n = stages.count('development'); stages"), python("os.environ.pop('JWT_SECRET')")
    book.add("%kaji --allow admin --into word Go.", *calls, "development")
    assert book.kernel.value("n, word") == (2, "development")
    told = [m["content"] for m in book.model.requests[-1]["messages"] if m["role"] == "tool"]
    assert told[0] == "['development', 'development']"


def test_a_mask_in_a_record_is_filled_from_the_kernel_or_nothing_runs(book):
    setup = book.add("db_password = 'tulip' + '-4471'")
    turn = book.add(
        "%kaji --allow admin --into it Go.", python("same = db_password == 'tulip-4471'"), "tulip-4471"
    )
    assert book.kernel.value("same, it") == (True, "tulip-4471")
    assert "tulip-4471" not in json.dumps(turn.outputs) and "[redacted:db_password]" in json.dumps(
        turn.record
    )
    book.reopen()
    assert [cell.status for cell in book.run_all()] == ["ok", "ok"]
    assert book.kernel.value("same, it") == (True, "tulip-4471")
    setup.source = "pass"
    book.reopen()
    replay = book.run_all()[-1]
    assert "needs the secret db_password" in replay.text and "stale" in replay.text
    assert book.kernel.value("'same' in dir(), 'it' in dir()") == (False, False)


def test_a_mask_is_never_written_or_run_in_place_of_its_secret(book):
    (file := book.folder / "settings.py").write_text(text := 'DB_PASSWORD = "plum-Tree-4417"\nPORT = 5432\n')
    copy = 'DB_PASSWORD = "[redacted]"\nPORT = 1\n'
    calls = [
        Call("write_file", {"path": "settings.py", "content": copy}),
        Call("read_file", {"path": "settings.py"}),
        Call("write_file", {"path": "other.py", "content": copy}),
        python(f"open('settings.py', 'w').write({copy!r})"),
        Call("shell", {"command": f"echo '{copy}' > settings.py"}),
        Call("edit_file", {"path": "settings.py", "old_text": "5432", "new_text": "1"}),
    ]
    book.add(GO, *calls, "Done.")
    assert file.read_text() == text.replace("5432", "1") and not (book.folder / "other.py").exists()
    assert book.sent.count("stands for a secret") == 4 and "plum" not in everything(book)


def test_the_text_of_a_mask_is_written_where_it_is_meant(book):
    (file := book.folder / "a.txt").write_text("Name: [redacted]\n")
    calls = (
        Call("read_file", {"path": "a.txt"}),
        Call("write_file", {"path": "a.txt", "content": "[redacted]"}),
    )
    book.add(GO, *calls, "Done.")
    assert file.read_text() == "[redacted]"
    book.add("%kaji --allow admin Put [redacted] in x.", python("x = '[redacted]'"), "Done.")
    assert book.kernel.value("x") == "[redacted]"


def test_numbers_and_labels_are_not_hidden_for_their_columns_name(book):
    book.add("""
import pandas as pd
iris = pd.DataFrame({"pw": [0.2, 1.3], "Credential": ["Nurse", "Midwife"]})
iris["password_strength"] = ["weak", "strong"]
pw, means = iris.pw, iris[["pw"]].mean()
""")
    book.add("%kaji --allow admin See `iris`, `pw` and `means`.", python("print(iris.to_string())"), "Done.")
    assert "redacted" not in book.sent and "secret" not in book.sent and book.sent.count("Nurse") > 1
    book.add("users = pd.DataFrame({'password': [f'x{n}-y' for n in range(99)] + ['nogard'[::-1]]})")
    book.add("%kaji --allow admin See `users`.", python("print(users)"), "Done.")
    assert "x50-y" not in everything(book) and "dragon" not in everything(book)


def test_a_fixed_cell_gets_its_secrets_back_and_the_error_is_sent_once(book):
    source = f'sheet = "{SHEET}"\nprint("half" + "way")\nsmtp_password = "plum-4417"\nprnt(sheet)'
    book.add(source)
    answer = "```python\nsmtp_password = '[redacted]'\nname = '[redacted]'\nprint(name)\n```"
    book.add("%kaji_fix", answer)
    assert inserted(book.last) == f"smtp_password = 'plum-4417'\nname = '{SHEET}'\nprint(name)"
    assert [book.sent.count(part) for part in ("NameError", "smtp_password =", "halfway")] == [1, 1, 1]
    assert SHEET not in everything(book)


def test_deleted_edited_and_private_cells_are_not_sent(book):
    book.delete(book.add("print('Alice has gout')"))
    note = book.add("note = 'Bob has flu'")
    note.source = "note = ''"
    book.run(note)
    book.add("%config Kaji.share = 'none'\nprint('Cy has mumps')")
    book.add("print('Di has pox')")
    book.add("%config Kaji.share = 'all'\n%kaji_reset")
    book.add("print('Ed is well')")
    book.save()
    book.add("%kaji Hello.", Call("read_cells", {"cells": []}), "Hi.")
    assert book.sent.count("so it is not shown") == 2
    assert not re.search("gout|flu|mumps|pox", book.sent) and "Ed is well" in book.sent


def test_after_a_load_the_model_is_told_which_variables_are_gone(book):
    book.add("df = [1]\nkept = 2")
    book.add(GO, python("made = 3"), "Done.")
    book.add("%kaji_save s.jsonl")
    book.restart()
    book.kernel.run("%load_ext kaji_nb\nkept = 2\n%kaji_load s.jsonl")
    book.add("%kaji And now?", "Yes.")
    assert "Deleted: df, made" in book.model.requests[-1]["messages"][-1]["content"]


def test_a_record_of_the_first_kind_is_compared_as_it_was_made(book):
    (book.folder / "config.yaml").write_text("password: plum-4417\nport: 1")
    book.add("import pandas as pd\nfrom IPython.display import clear_output\nn = pd.Series(range(61))")
    calls = python("print(1); clear_output(); n"), Call("read_file", {"path": "config.yaml"})
    page = book.add("%kaji --allow write -f config.yaml Go.", *calls, "Done.")
    results = iter(["1\n" + book.kernel.value("repr(n)"), "password: plum-4417\nport: 1"])
    for event in page.record["events"]:
        metadata = event.get("metadata", {})
        metadata.pop("observed", None)
        metadata |= {"sha256": "0" * 64} if metadata.get("name") else {}
        event |= {"result": next(results)} if "result" in event else {}
    book.reopen(user="colleague")
    for cell in book.cells[:2]:
        book.run(cell)
    replay = book.run(page, clicks=["approve", "approve"])
    assert replay.status == "ok" and "stale" not in replay.text and not book.model.requests
