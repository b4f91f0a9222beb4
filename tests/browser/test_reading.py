"""A turn of twelve steps, as its readers meet it: live, saved, untrusted, narrow, replayed and exported."""

import json

import nbconvert
import nbformat
import nh3
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.lab import PANEL
from tests.support.vendor import Call, Thinking

SETUP = """%load_ext kaji_nb
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
sales = pd.DataFrame({"region": rng.choice(list("NESW"), 400), "month": rng.integers(1, 13, 400)})
sales["amount"] = (rng.gamma(4, 50, 400) - (sales.region == "W") * sales.month * 9).round(2)"""
PROMPT = "Which region fell most, and what's the evidence?"
STEPS = [
    ("Look at the first rows", "sales.head(30)"),
    ("Check types and gaps", "sales.info()"),
    (None, "sales.describe()"),
    ("Count duplicates", "print(sales.duplicated().sum(), object())"),
    ("Total by region", "sales.groupby('Region').amount.sum()"),
    ("Total by region", "totals = sales.groupby('region').amount.sum()\ntotals"),
    (None, "# Mark each half of the year\nsales['half'] = np.where(sales.month > 6, 'H2', 'H1')"),
    ("Compare the halves", "halves = sales.pivot_table('amount', 'region', 'half')\nhalves.H3"),
    ("Compare the halves", "halves['change'] = halves.H2 / halves.H1 - 1\nprint(halves)"),
    ("Look for outliers", "print(sales.sort_values('amount').to_string())"),
    ("Rank the regions", "halves.style.format(precision=2).highlight_min('change', color='yellow')"),
    ("Plot the monthly means", "sales.pivot_table('amount', 'month', 'region').plot();"),
]
ANSWER = """## The west fell most

Its mean sale dropped between the halves of the year, and $\\bar x$ falls month by month.

The data has 400 sales. That makes a loss of about 73,500."""


def script(model):
    for title, code in STEPS:
        call = Call("run_python", {"code": code} | ({"title": title} if title else {}))
        model.answer(Thinking("One thing at a time."), "Let me check the next thing.", call)
    model.answer(ANSWER)


def serious_faults(notebook):
    faults = []
    for theme in ("Dark", "Light"):
        notebook.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(notebook.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(notebook.page.locator("#jupyterlab-splash")).to_have_count(0)
        found = Axe().run(notebook.page, context=".kaji").response["violations"]
        serious = (fault for fault in found if fault["impact"] in ("serious", "critical"))
        faults += [
            (theme, node["html"], node["failureSummary"]) for fault in serious for node in fault["nodes"]
        ]
    return faults


def height(notebook):
    expect(notebook.output(1).locator("img")).to_be_visible()
    return notebook.output(1).bounding_box()["height"]


def test_a_long_turn(lab, model, tmp_path):
    script(model)
    with lab.notebook(SETUP, f"%%kaji\n{PROMPT}") as notebook:
        page, card = notebook.page, notebook.output(1)
        notebook.run_all()
        notebook.button("Approve").click()
        expect(page.locator(".k-asking")).to_contain_text("Check types and gaps")
        expect(page.locator(".k-call[open]")).to_have_count(1)
        card.get_by_text("Look at the first rows").click()
        assert serious_faults(notebook) == []
        notebook.button("Always allow").click()
        notebook.wait_until_done()

        expect(card.locator(".k-call > summary")).to_have_count(12)
        expect(card.locator(".k-call[open] > summary")).to_contain_text(["Look at the first rows"])
        expect(card.locator(".k-repaired > summary")).to_contain_text(["KeyError", "AttributeError"])
        expect(card.locator(".k-unchecked")).to_have_text("73,500")
        expect(card.locator(".k-closing").first).to_contain_text("column half")
        expect(card.locator(".k-exhibits td[style]")).to_have_css("background-color", "rgb(255, 255, 0)")
        card.locator(".k-call").evaluate_all("all => all.forEach(step => step.open = true)")
        assert serious_faults(notebook) == []
        card.locator(".k-call").evaluate_all("all => all.forEach(step => step.open = false)")
        page.set_viewport_size({"width": 1300, "height": 1400})
        card.screenshot(path=tmp_path / "trusted.png")
        assert height(notebook) <= 1000

        saved = notebook.save()
        notebook.restart()
        notebook.run_all()
        expect(card.locator(".k-foot")).to_contain_text("Replayed")
        notebook.wait_until_done()
        assert json.dumps(notebook.save().cells[1].outputs) == json.dumps(saved.cells[1].outputs)

    saved.metadata["from"] = "someone else"  # The signature no longer fits.
    nbformat.write(saved, lab.root / "long.ipynb")
    with lab.notebook(name="long.ipynb") as notebook:
        page, card = notebook.page, notebook.output(1)
        assert height(notebook) <= 1000
        assert not page.evaluate(f"{PANEL}.model.cells.get(1).trusted")
        expect(card.get_by_text("Rank the regions")).to_be_visible()
        expect(card.get_by_text(PROMPT)).to_be_hidden()
        page.set_viewport_size({"width": 1300, "height": 1400})
        card.screenshot(path=tmp_path / "untrusted.png")

        page = lab.context.new_page()
        for name, options in {
            "no-input": {"exclude_input": True},
            "sanitised": {"sanitize_html": True},
        }.items():
            html, _ = nbconvert.HTMLExporter(**options).from_notebook_node(saved)
            page.set_viewport_size({"width": 420, "height": 1400})
            page.set_content(html, wait_until="domcontentloaded")
            page.screenshot(path=tmp_path / f"{name}.png")
            text = page.locator(".kaji").inner_text()
            assert PROMPT in text and "The west fell most" in text and "<" not in text.replace("<0.1 s", "")
            expect(page.locator("img")).to_be_visible()
            assert page.locator(".kaji").evaluate("card => card.scrollWidth <= card.clientWidth")
        # A stand-in for GitHub, which strips HTML down: no style sheet, no class, no style and no MathML.
        page.set_content(nh3.clean(saved.cells[1].outputs[0].data["text/html"]))
        page.screenshot(path=tmp_path / "bare.png")
        expect(page.locator("body > div > blockquote").last).to_contain_text("The west fell most")
        expect(page.get_by_text("KeyError: 'Region'")).to_be_hidden()
        assert page.locator("body > div").bounding_box()["height"] <= 1000
        page.close()

    for exporter, picture in (
        (nbconvert.LatexExporter, "\\adjustimage"),
        (nbconvert.MarkdownExporter, "![png]"),
    ):
        text, resources = exporter().from_notebook_node(saved)
        assert picture in text and (exporter is nbconvert.MarkdownExporter or "429.06" not in text)
        assert "The west fell most" in text and len(resources["outputs"]) == 1
