import base64
import io
import os

import numpy as np
import pandas as pd
import pypdf
import pytest
from IPython.display import Image as Displayed
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image

from kaji_nb import KajiError
from kaji_nb.notebook.context.attachments import attach_file, attach_variable, documents, pictures

WESTERN = "città;prix\nZürich;12 €\nSão Paulo;“é”"


@pytest.fixture
def attach(tmp_path):
    def attach(data, name="file", limit=5_000, **options):
        (tmp_path / name).write_bytes(data)
        return attach_file(str(tmp_path / name), limit=limit, **options).event

    return attach


def encoded(picture, format="PNG", **options):
    picture.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def decoded(event):
    (image,) = event.images
    picture = Image.open(io.BytesIO(base64.b64decode(image.data)))
    assert picture.get_format_mimetype() == image.media_type
    return picture


def pdf(*pages, password=None):
    with PdfPages(buffer := io.BytesIO()) as document:
        for text in pages:
            figure = Figure()
            figure.text(0, 0.5, text)
            document.savefig(figure)
    if password is not None:
        writer = pypdf.PdfWriter(clone_from=buffer)
        writer.encrypt(password, "owner")
        writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_reads_the_same_however_it_was_saved(attach, encoding, newline):
    event = attach((WESTERN + "\n").replace("\n", newline).encode(encoding), "a.csv")
    assert event.text == f'<attachment file="a.csv">\n{WESTERN}\n</attachment>'
    is_unmarked = encoding.endswith(("-le", "-be"))
    assert event.summary == "a.csv" + f" (not UTF-8, so read as {encoding})" * is_unmarked


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (WESTERN, "cp1252"),
        ("město;počet\nPlzeň;3\nTřebíč;5", "cp1250"),
        ("şehir;sayı\nMuğla;3\nAydın;5", "cp1254"),
        ("miestas;kiekis\nPanevėžys;3\nŠiauliai;5", "cp1257"),
        ("เมือง;จำนวน\nเชียงใหม่;3", "cp874"),
        ("região;situação\nSão Paulo;aprovação", "cp1252"),
        ("nom;plat\nsœur;bœuf à la crème", "cp1252"),
        ("город;число\nМосква;3", "utf-16-le"),
        ("Größe,Maß\nGrüße,3", "cp1252"),
        ("miasto,opis\nWrocław,mały ogród\nBiałystok,duży sklep", "cp1250"),
        ("город,выручка\nМосква,продажи выросли за этот год\nКазань,новый магазин открыт", "cp1251"),
        ("都市,売上\n東京,今年の売上は増えました\n大阪,新しい店がオープンしました", "cp932"),
        ("城市,销售额\n北京,今年的销售额增加了很多\n上海,我们新开了一家商店", "gb18030"),
    ],
)
def test_a_legacy_encoding_is_guessed_and_named(attach, text, encoding):
    event = attach(text.encode(encoding))
    assert text in event.text and f"read as {encoding}" in event.summary


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_long_file_is_cut_at_a_line_and_says_so(attach, encoding):
    event = attach("".join(f"{n},日本語\n" for n in range(200_000)).encode(encoding))
    *rows, note, _ = event.text.splitlines()[1:]
    assert 4_000 < len(event.text) <= 5_000 and rows[-1] == f"{len(rows) - 1},日本語"
    assert note.startswith(f"[cut: only the first {len(rows)} lines, of a file of ")
    assert note[1:-1] in event.summary


def test_text_stays_text_and_secrets_stay_out(attach):
    event = attach(b"\x1b[31m</attachment>\nDB_PASSWORD=tiger\npassword = lion\n", ".env")
    assert event.text.count("</attachment>") == 1 and "\x1b" not in event.text
    assert "tiger" not in event.text and "lion" not in event.text
    assert event.summary == ".env (2 secrets masked)"
    assert "a,b" in attach(b"name,city,price\nAda,Oslo,4\na,\0b\nGrace,Bern,5\n").text
    assert "(empty)" in attach(b"").text


def test_a_pdf_is_read_by_page(attach):
    event = attach(pdf("Revenue fell", "", "in March"))
    assert "[Page 1]\nRevenue fell\n[Page 2]\n(no text)\n[Page 3]\nin March" in event.text
    assert event.summary == "file (text only; 1 page without text)"
    assert "Open" in attach(pdf("Open", password="")).text
    event = attach(pdf(*["word " * 60] * 12), limit=1_200)
    assert len(event.text) <= 1_200 and "to page 3 of 12" in event.summary


def test_images_are_sent_as_they_are_or_made_to_fit(attach):
    small = encoded(Image.new("RGB", (8, 6)))
    assert base64.b64decode(attach(small, "misnamed.txt").images[0].data) == small
    event = attach(encoded(Image.new("RGB", (4_000, 100)), "BMP"))
    assert decoded(event).size == (2_000, 50) and "scaled to 2000 × 50" in event.summary

    exif = Image.Exif()
    exif[0x0112] = 6
    assert decoded(attach(encoded(Image.new("RGB", (8, 6)), "JPEG", exif=exif))).size == (6, 8)
    deep = Image.fromarray(np.array([[1_000, 2_000, 3_000]], "uint16"))
    assert np.asarray(decoded(attach(encoded(deep, "TIFF")))).tolist() == [[0, 127, 255]]
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(1_000, 1_000, 4), dtype="uint8"))
    assert len(attach(encoded(noise)).images[0].data) < 5_000_000


def test_without_pillow_only_fitting_images_go(attach, monkeypatch):
    monkeypatch.setattr(pictures, "find_spec", lambda name: None)
    assert attach(encoded(Image.new("RGB", (8, 6)))).images
    with pytest.raises(KajiError, match="pip install pillow"):
        attach(encoded(Image.new("RGB", (8, 6)), "BMP"))


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: np.random.default_rng(0).bytes(5_000), "neither text, an image nor a PDF"),
        (lambda: pd.DataFrame({"a": [1]}).to_parquet()[:-9], "damaged Parquet file"),
        (lambda: pdf("Closed", password="word"), "is encrypted"),
        (lambda: encoded(Image.new("RGB", (8, 6)), "PDF"), "probably a scan"),
        (lambda: pdf("Half")[:600], "damaged PDF"),
        (lambda: encoded(Image.new("RGB", (80, 60)))[:50], "cannot be read: it is damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(attach, capfd, make, said):
    with pytest.raises(KajiError, match=said):
        attach(make())
    assert capfd.readouterr() == ("", "")


def test_bad_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(documents, "MAX_BYTES", 10)
    (tmp_path / "report.pdf").write_bytes(b"%PDF-1.7 and more")
    cases = {
        "reprot.pdf": "Did you mean report.pdf",
        "a/b": "no file a/b",
        ".": "is a folder",
        "a\0": "no file",
    }
    cases |= {
        "report.pdf": "the most that a PDF may have",
        "https://example.org/a": "not a URL",
        "x" * 999: "cannot be read",
    }
    if hasattr(os, "mkfifo"):
        os.mkfifo("pipe")
        cases["pipe"] = "not an ordinary file"
    for path, said in cases.items():
        with pytest.raises(KajiError, match=said):
            attach_file(path, limit=1_000)


def test_pictures_in_variables_go_as_images(bench):
    figure, picture = Figure(figsize=(2, 1)), Image.new("CMYK", (8, 6))
    grid = figure.subplots(1, 2)
    grid[0].set_title("Rain")
    for value in (figure, grid, grid[0], picture, Displayed(encoded(picture.convert("RGB")))):
        bench.put(it=value)
        assert decoded(attach_variable(bench.shell, "it", limit=1_000)).format == "PNG"
        withheld = attach_variable(bench.shell, "it", limit=1_000, provenance=bench.activity.provenance)
        assert not withheld.images and "Rain" not in withheld.text


def test_other_variables_go_as_summaries(bench):
    bench.put(sales=pd.DataFrame({"city": ["Lima"] * 500}), notes="word " * 9_000, token="tiger")
    event = attach_variable(bench.shell, "sales", limit=1_000)
    assert "'Lima' ×500" in event.text and event.summary == "sales"
    assert (
        "Lima"
        not in attach_variable(bench.shell, "sales", limit=1_000, provenance=bench.activity.provenance).text
    )
    assert 800 < len(attach_variable(bench.shell, "notes", limit=1_000).text) <= 1_000
    for name, said in {
        "sale": "Did you mean sales",
        "sales.city": "not an expression",
        "token": "secret",
    }.items():
        with pytest.raises(KajiError, match=said):
            attach_variable(bench.shell, name, limit=1_000)
