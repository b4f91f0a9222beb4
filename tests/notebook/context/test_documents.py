"""Workbooks, Parquet files, notebooks and PDFs, through `-f` and `read_file` alike."""

import base64
import io
import random
import re
from datetime import datetime
from types import SimpleNamespace

import nbformat
import openpyxl
import pandas as pd
import pypdf
import pytest
from pypdf.generic import ArrayObject, ContentStream, DictionaryObject, NameObject, TextStringObject

from kaji_nb import KajiError
from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.context.attachments import attach_file
from kaji_nb.notebook.tools.reading import read_file


@pytest.fixture(params=["-f", "read_file"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "-f":
        return lambda path, **options: attach_file(path, limit=20_000, **options).event.text
    context = SimpleNamespace(_output=SimpleNamespace(secrets=Secrets()))
    return lambda path, **options: read_file(context, path, **options).text


def loaded(text):
    return [eval(line, {"pd": pd}) for line in re.findall(r"To load it: (.*)", text)]


def test_each_sheet_is_summarised_with_a_line_that_loads_it(read):
    book = openpyxl.Workbook()
    for row in (["Sales report"], ["Made by", "Ann"], [], ["city", "day", "price", "password"]):
        book.active.append([None, *row])
    for n in range(3):
        book.active.append([None, "Oslo", datetime(2024, 1, n + 1), n + 0.5, "dragon"])
    long = book.create_sheet("It's long")
    for row in (["n"], *([n] for n in range(1_500))):
        long.append(row)
    book.create_sheet("Blank")
    book.save("book.xlsx")
    text = read("book.xlsx")
    assert "Above the header: Sales report | Made by | Ann" in text and "'Blank' is empty" in text
    assert "Oslo | 2024-01-03 | 2.5 | [redacted]" in text and "about 1,500 rows × 1 column" in text
    first, second = loaded(text)
    assert list(first.columns) == ["city", "day", "price", "password"] and (len(first), len(second)) == (
        3,
        1_500,
    )


def test_a_parquet_file_is_summarised(read):
    times = pd.date_range("2024", periods=5_000, freq="ns")
    pd.DataFrame({"n": range(5_000), "at": times, "tags": [["a"]] * 5_000}).to_parquet("t.parquet")
    text = read("t.parquet")
    assert "5,000 rows × 3 columns" in text and "- n (int64, 0 to 999)" in text and len(text) < 2_000
    assert len(loaded(text)[0]) == 5_000


def test_a_notebook_is_read_as_cells_to_its_last(read):
    picture, v4 = base64.b64encode(random.Random(0).randbytes(30_000)).decode(), nbformat.v4
    outputs = [
        v4.new_output("display_data", {"image/png": picture}),
        v4.new_output("stream", text="row\n" * 9_000),
    ]
    cells = [v4.new_code_cell(f"plot({n})", outputs=outputs) for n in range(3)]
    cells += [
        v4.new_markdown_cell(f"![](data:image/png;base64,{picture})"),
        v4.new_code_cell("final_score = 42"),
    ]
    nbformat.write(v4.new_notebook(cells=cells), "x.ipynb")
    text = read("x.ipynb", **({"limit": 5_000} if "context" in read.__code__.co_freevars else {}))
    assert "plot(2)" in text and "final_score = 42" in text and "row\nrow" in text
    assert picture[:20] not in text and "redacted" not in text


def test_a_pdf_keeps_its_columns_and_what_was_filled_in(read):
    def entries(**items):
        return DictionaryObject({NameObject(f"/{key}"): item for key, item in items.items()})

    page = (writer := pypdf.PdfWriter()).add_blank_page(400, 200)
    rows = [("Item", "Debit", "Credit"), ("Rent", "500", ""), ("Sale", "", "700"), ("City:",)]
    shown = (
        f"BT /F 10 Tf {20 + 100 * x} {150 - 15 * y} Td ({cell}) Tj ET"
        for y, row in enumerate(rows)
        for x, cell in enumerate(row)
    )
    (content := ContentStream(None, None)).set_data("\n".join(shown).encode())
    page.replace_contents(content)
    font = entries(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Courier"))
    field = entries(Subtype=NameObject("/Widget"), T=TextStringObject("city"), V=TextStringObject("Lisbon"))
    page.update(entries(Resources=entries(Font=entries(F=font)), Annots=ArrayObject([field])))
    writer.write("a.pdf")
    head, rent, sale = (text := read("a.pdf")).partition("[Page 1]\n")[2].splitlines()[:3]
    assert abs(rent.index("500") - head.index("Debit")) < 3 > abs(sale.index("700") - head.index("Credit"))
    assert "[Field] city: Lisbon" in text


def test_a_broken_file_gets_one_clear_line(read, tmp_path):
    pd.DataFrame({"a": [1]}).to_excel(whole := io.BytesIO())
    for data in (whole.getvalue()[:-99], b"PAR1\0\0broken", b'{"cells": [{"cell_type": "code", "sou'):
        (tmp_path / "broken").write_bytes(data)
        with pytest.raises(KajiError, match=r"damaged|cannot be read|neither text|not a text file"):
            read("broken")


@pytest.mark.parametrize(
    ("on_disk", "asked"),
    [("Shot 9.41\u202fAM.txt", "Shot 9.41 AM.txt"), ("cafe\u0301/a.txt", "caf\xe9/a.txt")],
)
def test_a_name_that_only_looks_the_same_finds_the_file(read, tmp_path, on_disk, asked):
    (tmp_path / on_disk).parent.mkdir(exist_ok=True)
    (tmp_path / on_disk).write_text("found")
    assert "found" in read(asked)


def test_an_encoding_can_be_named(read, tmp_path):
    (tmp_path / "a.csv").write_bytes("ά;ω".encode("cp737"))
    assert "ά;ω" in (text := read("a.csv", encoding="cp737")) and "read as" not in text
    with pytest.raises(KajiError, match="klingon is no encoding"):
        read("a.csv", encoding="klingon")


def test_the_card_says_which_encoding_was_assumed(book):
    (book.folder / "a.csv").write_bytes("město;počet\nPlzeň;3\nTřebíč;5".encode("cp1250"))
    book.add("%kaji -f a.csv Read it.", "Done.")
    assert "read as cp1250" in book.last.text and "read as cp1250" in book.last.html
    book.add("%kaji -f a.csv --encoding latin-1 Again.", "Done.")
    assert "Plzeò" in book.sent and "read as" not in book.last.text
