"""What a vendor receives from a real kernel."""

import json
import re

from tests.support.kernel import start_kernel
from tests.support.manual import blocks, each_edition, page
from tests.support.vendor import Call


def asked(kernel, model, cell):
    model.answer("Done.")
    result = kernel.run(cell)
    assert result.status == "ok", result.error
    return model.requests[-1]["messages"][-1]["content"]


def test_each_prompt_carries_the_news(any_kernel, model):
    kernel = any_kernel
    kernel.run("prices = [1, 2]\nprint('n =', len(prices))\ndisplay({'shown': 1})\nsum(prices) * 111")
    kernel.run("import asyncio\nawait asyncio.sleep(0)\nprint('awaited'.upper())\nprices[5]")
    first = asked(kernel, model, "%%kaji\nWhy?")
    assert "Output:\nn = 2\n{'shown': 1}\n333\n" in first
    assert "Output:\nAWAITED\nError:\nTraceback" in first and "IndexError: list index out of range" in first
    assert first.endswith("</notebook>\n\nWhy?")
    assert asked(kernel, model, "%%kaji\nAnd?") == "And?"
    kernel.run("prices.append(3)")
    assert "changed:\n- prices: list, length 3 = [1, 2, 3]\n</notebook>" in asked(kernel, model, "%kaji Now?")


def test_cells_from_before_the_extension_was_loaded_count(model, tmp_path):
    with start_kernel({**model.env, "KAJI_MODEL": "openai-chat:m"}, tmp_path) as kernel:
        for source in ("6 * 7", "undefined", "%load_ext kaji_nb"):
            kernel.run(source)
        text = asked(kernel, model, "%kaji Why?")
    assert "In [1]:\n6 * 7\nOutput:\n42\nIn [2]:\nundefined\nError:" in text and "load_ext" not in text


def test_a_very_wide_frame_is_capped(kernel, model):
    kernel.run("import pandas as pd\ndf = pd.DataFrame([['x' * 999] * 5_000] * 3, dtype=object)\ndf")
    for cell in ("%kaji what is in df", "%kaji what is in `df`", "%kaji -v df what is in it"):
        text = asked(kernel, model, cell)
        assert len(text) < 12_000 and "3 rows × 5,000 columns" in text and re.search(r"4,9\d\d more", text)


def test_attachments_and_inspect_variable_reach_the_model(kernel, model):
    (kernel.folder / "my notes.txt").write_text("Margins are in cents.", encoding="utf-16")
    kernel.run("from matplotlib.figure import Figure\nfig = Figure((1, 1))\nsizes = {'L': 7 * 11}")
    model.answer(Call("inspect_variable", {"name": "sizes"}))
    assert (
        asked(kernel, model, '%%kaji -v fig -f "my notes.txt"\nLook.') == "sizes: dict, length 1\n{'L': 77}"
    )
    prompt = json.dumps(model.requests[0]["messages"][-1])
    assert "Margins are in cents." in prompt and "data:image/png;base64," in prompt


def test_secrets_never_leave_and_values_only_if_shared(kernel, model):
    kernel.run(
        "import pandas as pd\npassword = 'tiger77'\ndf = pd.DataFrame({'who': ['zq7canary']})\nprint(df)"
    )
    kernel.run("print(password)")
    for share, column, value in (("none", False, False), ("schema", True, False), ("all", True, True)):
        kernel.run(f"%config Kaji.share = '{share}'")
        asked(kernel, model, "%kaji What of `df` and `password`?")
        sent = json.dumps(model.requests[-1])
        assert ("who (str)" in sent, "zq7canary" in sent, "tiger77" in sent) == (column, value, False)


@each_edition("context", "how-to/context.md")
def test_the_manuals_examples(kernel, model, examples, request):
    (kernel.folder / "notes.txt").write_text("Prices are net.")
    (instructions := kernel.folder / "AGENTS.md").write_text(blocks(page("how-to/context.md"), "text")[-2])
    request.addfinalizer(instructions.unlink)
    sent = ""
    for example in examples:
        if example.startswith("%%kaji"):
            sent += asked(kernel, model, example) + model.requests[-1]["messages"][0]["content"]
        else:
            assert kernel.run(example).status == "ok"
    if examples == blocks(manual := page("how-to/context.md")):  # Summaries may be reworded between releases.
        assert [shown for shown in blocks(manual, "text") if shown.rstrip() not in sent] == []
    assert "Prices are net." in sent
