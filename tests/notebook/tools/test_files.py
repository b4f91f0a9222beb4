import codecs
import difflib
import gzip
import hashlib
import os
import random
import re
from pathlib import Path

import pytest
from PIL import Image

from kaji_nb.core.keys import protect
from kaji_nb.notebook.tools import reading, writing
from kaji_nb.notebook.tools.diff import unified_diff
from kaji_nb.runtime.tools import ToolError

TEXT = "city,price\nZürich,4 €\nOslo,5 €\n"
SAVED_AS = [
    (b"", "utf-8", "\n"),
    (b"", "utf-8", "\r"),
    (b"", "cp1252", "\r\n"),
    (codecs.BOM_UTF8, "utf-8", "\r\n"),
    (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
    (codecs.BOM_UTF16_BE, "utf-16-be", "\n"),
    (codecs.BOM_UTF32_LE, "utf-32-le", "\n"),
]


@pytest.mark.parametrize(("bom", "encoding", "newline"), SAVED_AS)
def test_a_file_reads_clean_and_keeps_the_form_it_was_saved_in(files, folder, bom, encoding, newline):
    def saved(text):
        return bom + text.replace("\n", newline).encode(encoding)

    (path := folder / "a.csv").write_bytes(saved(TEXT))
    assert files.read("a.csv").startswith(TEXT)
    files.edit("a.csv", "Zürich,4 €\nOslo", "Genève,3 €\nBern,2 €\nOslo")
    assert path.read_bytes() == saved("city,price\nGenève,3 €\nBern,2 €\nOslo,5 €\n")
    files.write("a.csv", TEXT)
    assert path.read_bytes() == saved(TEXT)


@pytest.mark.parametrize(
    "text", ["plain\n", "\x1b[31mplain\x1b[0m\n", "1\x01plain\n", "<meta charset=gbk>plain"]
)
def test_ascii_is_no_guess_and_is_edited_as_utf_8(files, folder, text):
    (path := folder / "a.txt").write_text(text)
    assert files.read("a.txt") == text
    files.edit("a.txt", "plain", "é →")
    assert path.read_bytes() == text.replace("plain", "é →").encode()


def test_bytes_that_cannot_be_read_are_pointed_out_and_never_written_over(files, folder, monkeypatch):
    monkeypatch.setattr(reading, "SAMPLE", 0)
    (folder / "late.txt").write_bytes(b"a\n" * 5_000 + b"caf\xe9")
    assert "not utf-8" in files.read("late.txt", offset=5_001)
    (folder / "torn.txt").write_bytes("Zürich, 東京".encode()[:-1])
    with pytest.raises(ToolError, match="would damage it"):
        files.edit("torn.txt", "Z", "z")


def test_mixed_line_endings_stay_as_they_were(files, folder):
    (path := folder / "a.txt").write_bytes(b"a\r\nb\nc\r\nd")
    files.edit("a.txt", "a\nb\nc", "a\nB\nc\nx")
    assert path.read_bytes() == b"a\r\nB\nc\r\nx\r\nd"
    with pytest.raises(ToolError, match="is not in"):
        files.edit("a.txt", "a\n\nB", "")


def test_a_long_file_is_read_in_pages_that_add_up(files, folder):
    lines = [f"{n} {'x' * (n % 90)}" for n in range(3_000)]
    (folder / "a.txt").write_text("\n".join(lines))
    got, offset = [], 1
    while more := re.search(r"\n\[Lines.*offset=(\d+)\.\]$", page := files.read("a.txt", offset=offset)):
        assert len(page) < reading.PAGE + 100
        got, offset = got + page[: more.start()].split("\n"), int(more[1])
    assert got + page.split("\n") == lines
    with pytest.raises(ToolError, match="ends at line 3000"):
        files.read("a.txt", offset=3_001)


def test_a_huge_line_is_cut_and_leaves_no_part_of_a_key(files, folder):
    protect(key := "fake-key-across-the-cut")
    (folder / "a.json").write_text("x" * (reading.PAGE - 15) + key + "x" * 3_000_000 + "\nnext\n")
    page = files.read("a.json")
    assert "3,000,023 more characters" in page and "fake-key" not in page
    assert files.read("a.json", offset=2) == "next\n"


def test_an_image_is_shown_and_other_files_say_what_they_are(files, folder):
    Image.new("L", (4_000, 2)).save(folder / "a.png")
    (folder / "cut.png").write_bytes((folder / "a.png").read_bytes()[:20])
    (folder / "a.parquet").write_bytes(b"PAR1\0\0")
    (folder / "empty").touch()
    (folder / "stray.log").write_text(TEXT + "\0")
    (folder / "a.gz").write_bytes(gzip.compress(random.Random(1).randbytes(9_000)))
    os.mkfifo(folder / "pipe")
    assert files.read("a.png") == "[image, scaled to 2000 × 1]" and "image/png" in files.shown[0]
    assert files.read("stray.log").startswith(TEXT)
    assert files.read("empty") == "(empty file)"
    for path, why in [
        ("cut.png", "damaged"),
        ("a.parquet", "damaged Parquet"),
        ("a.gz", "not a text"),
        ("pipe", "not a regular"),
        (".", "folder"),
        ("b", "no file"),
    ]:
        with pytest.raises(ToolError, match=why):
            files.read(path)


@pytest.mark.parametrize(
    "path",
    [
        *("../out.txt", "sub/../../out.txt", "{outside}", "link-out", "up/out.txt", "loop", "a\0b"),
        *("loop/../link-out", "none/../loop/../up/out.txt", "loop/../link-to-env"),
        *(
            ".env",
            ".git/config",
            "link-to-env",
            ".link",
            "server.PEM",
            "id_rsa",
            "aws_credentials.json",
            "pk",
        ),
    ],
)
def test_no_tool_reaches_outside_or_touches_a_private_file(files, folder, path):
    outside = folder.parent / "out.txt"
    for name in (outside, ".env", ".git/config", "server.PEM", "id_rsa", "aws_credentials.json", "open.txt"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("canary")
    (folder / "pk").write_text("-----BEGIN RSA PRIVATE KEY-----\ncanary")
    links = {"link-out": outside, "up": "..", "link-to-env": ".env", ".link": "open.txt", "loop": "loop"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    path = path.format(outside=outside)
    for use in (
        files.read,
        files.list,
        lambda p: files.write(p, "x"),
        lambda p: files.edit_diff(p, "c", "x"),
    ):
        with pytest.raises(ToolError) as refusal:
            use(path)
        assert "canary" not in str(refusal.value)
    assert outside.read_text() == "canary" and not files.logged
    assert files.list(".", "*") == "open.txt (6 bytes)\npk (38 bytes)"


def test_names_that_only_resemble_key_files_are_open(files, folder):
    for name in ("secret_santa.csv", "keys.csv", "tokens.json", "monkey.txt", "environment.yml"):
        files.write(str(folder / name), "fine")
        assert files.read(name) == "fine"


def test_listing(files, folder):
    assert files.list() == "(no files)"
    for name in ("b.CSV", "data/2024/a.csv", "data/notes.md", ".cache/c.csv"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("abc")
    assert files.list() == "b.CSV (3 bytes)\ndata/"
    assert files.list("data") == "data/2024/\ndata/notes.md (3 bytes)"
    assert (
        files.list(".", "*.csv")
        == files.list(".", "**/*.csv")
        == "b.CSV (3 bytes)\ndata/2024/a.csv (3 bytes)"
    )
    for number in range(reading.MAX_LISTED):
        (folder / f"{number}").touch()
    assert files.list().endswith("[2 more are left out. Narrow the path or the pattern.]")


def test_a_write_shows_its_diff_and_logs_its_digests(files, folder):
    preview = files.write_diff("new/a.txt", "one\n").diff
    assert preview == "--- /dev/null\n+++ b/new/a.txt\n@@ -0,0 +1 @@\n+one\n" and not list(folder.iterdir())
    files.write("./new/a.txt", "one\n")
    files.edit("new/a.txt", "one", "two")
    one, two = (hashlib.sha256(data).hexdigest() for data in (b"one\n", b"two\n"))
    assert files.shown[0] == {"text/x-diff": preview}
    assert files.logged == [
        {"path": "new/a.txt", "before": None, "after": one},
        {"path": "new/a.txt", "before": one, "after": two},
    ]


def test_a_preview_says_whether_it_is_whole(files):
    assert files.write_diff("a.txt", "line\n").is_whole
    assert not files.write_diff("a.txt", "line\n" * writing.MAX_DIFF).is_whole


def test_permissions_and_links_survive_an_edit(files, folder):
    (script := folder / "run.sh").write_text("echo a")
    script.chmod(0o775)
    (folder / "link").symlink_to("run.sh")
    files.edit("link", "a", "b")
    assert script.read_text() == "echo b" and script.stat().st_mode & 0o777 == 0o775
    assert (folder / "link").is_symlink()
    script.chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        files.write("run.sh", "")


def test_a_write_that_fails_leaves_the_file_whole(files, folder, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := folder / "a.txt").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="No space left"):
        files.write("a.txt", "new")
    assert path.read_text() == "old" and list(folder.iterdir()) == [path] and not files.logged


def test_edits_that_cannot_be_made_say_why(files, folder, monkeypatch):
    (path := folder / "a.txt").write_bytes(b"caf\xe9 cr\xe8me br\xfbl\xe9e x x")
    for old, new, why in [
        ("x", "y", "2 times"),
        ("z", "y", "not in"),
        ("", "y", "empty"),
        ("café", "→", "cp1252"),
    ]:
        with pytest.raises(ToolError, match=why):
            files.edit("a.txt", old, new)
    files.edit("a.txt", "x", r"\1", True)
    assert path.read_bytes() == b"caf\xe9 cr\xe8me br\xfbl\xe9e \\1 \\1"
    monkeypatch.setattr(writing, "MAX_BYTES", 5)
    with pytest.raises(ToolError, match="is over"):
        files.write("a.txt", "")


@pytest.mark.parametrize("content", ["new", "new, as the user edited it"])
@pytest.mark.parametrize("existed", [True, False])
def test_a_file_that_changed_after_its_diff_is_not_written(files, existed, content):
    if existed:
        Path("a.txt").write_text("old")
    files.write_diff("a.txt", "new")
    Path("a.txt").write_text("the user's")
    with pytest.raises(ToolError, match="has changed since"):
        files.write("a.txt", content)
    assert Path("a.txt").read_text() == "the user's"


def test_edits_that_were_approved_together_all_apply(files):
    Path("a.txt").write_text("a b")
    files.edit_diff("a.txt", "a", "A")
    files.edit_diff("a.txt", "b", "B")
    files.edit("a.txt", "a", "A")
    files.edit("a.txt", "b", "B")
    assert Path("a.txt").read_text() == "A B"


@pytest.mark.parametrize(("length", "inserts"), [(30, True), (3_000, False), (3_000, True)])
def test_a_diff_applied_to_the_old_text_gives_the_new(length, inserts):
    chance = random.Random(length)
    for _ in range(10):
        old = [f"{chance.randrange(20)}\n" for _ in range(length)]
        new = old[:]
        for _ in range(5):
            place = chance.randrange(len(new))
            new[place : place + 1] = ["new\n"] * (chance.randrange(3) if inserts else 1)
        patched, done = [], 0
        for line in unified_diff("a", "".join(old), "".join(new)).splitlines(keepends=True)[2:]:
            if header := re.match(r"@@ -(\d+)", line):
                patched, done = patched + old[done : int(header[1]) - 1], int(header[1]) - 1
                continue
            if line[0] != "+":
                assert old[done] == line[1:]
                done += 1
            patched += [line[1:]] * (line[0] != "-")
        assert patched + old[done:] == new


def test_one_change_in_a_long_file_is_a_short_diff():
    old = [f"{number}\n" for number in range(5_000)]
    new = [*old[:2_000], "x\n", *old[2_000:]]
    assert unified_diff("f", "".join(old), "".join(new)) == "".join(
        difflib.unified_diff(old, new, "a/f", "b/f")
    )


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1251", "имя,возраст\nИван Петров,30\n"), ("cp932", "名前,年齢\nやまだたろう,30\n")],
)
def test_a_file_in_another_script_is_read_and_edited_in_its_own_encoding(files, folder, encoding, text):
    (path := folder / "people.csv").write_bytes(text.encode(encoding))
    assert files.read("people.csv").startswith(text)
    files.edit("people.csv", "30", text[:2])
    assert path.read_bytes() == text.replace("30", text[:2]).encode(encoding)
