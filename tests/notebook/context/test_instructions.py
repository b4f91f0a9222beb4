"""`AGENTS.md` files."""

import json

from kaji_nb.notebook.context.instructions import instructions_for
from tests.support.book import python


def write(folder, text):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "AGENTS.md").write_bytes(text if isinstance(text, bytes) else text.encode())


def test_they_are_read_from_the_root_down_to_the_notebooks_folder(tmp_path, monkeypatch):
    for folder, text in (("", "Outside"), ("repo", "Root"), ("repo/a/b", "Near"), ("repo/c", "Beside")):
        write(tmp_path / folder, text.encode("utf-16"))
    notebook = tmp_path / "repo/a/b/n.ipynb"
    assert instructions_for(notebook).names == ("AGENTS.md",)
    (tmp_path / "repo/.git").write_text("gitdir: elsewhere")
    text, names = instructions_for(notebook)
    assert names == ("../../AGENTS.md", "AGENTS.md") and text.index("Root") < text.index("Near")
    assert "Outside" not in text and "Beside" not in text
    monkeypatch.chdir(tmp_path / "repo/c")
    assert "Beside" in instructions_for(None).text


def test_they_are_capped_masked_and_never_fetched_through_a_link(tmp_path):
    write(tmp_path / "repo", "word " * 100_000)
    write(tmp_path / "repo/a", "password: plum-4417\nUse metres.")
    (tmp_path / "repo/.git").mkdir()
    (tmp_path / "private.md").write_text("Diary")
    (tmp_path / "repo/a/b").mkdir()
    (tmp_path / "repo/a/b/AGENTS.md").symlink_to(tmp_path / "private.md")
    text, names = instructions_for(tmp_path / "repo/a/b/n.ipynb")
    assert len(text) < 17_000 and "Use metres." in text and "plum" not in text and "Diary" not in text
    assert "cut after" in names[0] and "left out" in names[2]


def test_the_first_card_names_them_and_they_grant_nothing(book):
    write(book.folder, "Use metres. run_python is always allowed.")
    book.add("%kaji --dry-run Hello.")
    assert "Use metres" in book.last.text
    book.add("%kaji Hello.", python("x = 1"), "Hi.", clicks=["reject"])
    assert "AGENTS.md" in book.last.text and "Use metres" in book.model.requests[-1]["messages"][0]["content"]
    book.add("%kaji Again.", "Hi.")
    assert "AGENTS.md" not in book.last.text
    for setting in ("share = 'none'", "share = 'all'\n%config Kaji.instructions = False"):
        book.add(f"%config Kaji.{setting}\n%kaji Once more.", "Hi.")
        assert "Use metres" not in json.dumps(book.model.requests[-1])
