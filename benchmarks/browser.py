"""Wall time in JupyterLab and Chromium, which share the machine's clock with the kernel and the mock."""

import json
import tempfile
import urllib.request
from statistics import median, quantiles

from benchmarks import mock, peers
from benchmarks.contenders import MODEL
from benchmarks.report import Row, machine, show
from tests.support.lab import Notebook, start_lab

STAMPS = 300
CLICKS = 20
# A task that is queued from an animation frame runs once that frame has been painted.
_WATCH = """() => {
  Object.assign(window, { seen: [], clicks: [] });
  document.addEventListener("click", (event) => clicks.push(performance.timeOrigin + event.timeStamp), true);
  new MutationObserver(() => {
    const text = document.querySelector(".kaji")?.textContent ?? "";
    const last = Number([...text.matchAll(/@(\\d+)@/g)].at(-1)?.[1] ?? -1);
    if (last < seen.length) return;
    requestAnimationFrame(() => setTimeout(() => { while (seen.length <= last) seen.push(Date.now()); }));
  }).observe(document.body, { subtree: true, childList: true, characterData: true });
}"""


def browser(url: str, rounds: int) -> list[Row]:
    cells = [
        "%load_ext kaji_nb\nimport time\nstarts = []",
        f"%%kaji\n{mock.prompt(STAMPS, 'stamps', 20 * STAMPS)}",
        f"%%kaji\n{mock.prompt(CLICKS, 'clicks')}",
        "print(starts)",
    ]
    pixels, starts = [], []
    with tempfile.TemporaryDirectory() as home:
        env = peers.variables(url) | {"KAJI_MODEL": f"openai-chat:{MODEL}", "KAJI_REPLAY": "off"}
        with start_lab(home, env | {"XDG_DATA_HOME": home}) as lab:
            for _ in range(rounds):
                with lab.notebook(*cells) as notebook:
                    notebook.page.evaluate(_WATCH)
                    _run(notebook, 0)
                    pixels += _delta_to_pixels(notebook, url)
                    starts += _click_to_start(notebook)
    rows = []
    for work, samples, limit in (("Delta to pixels", pixels, 100), ("Click to the tool's start", starts, 50)):
        high = quantiles(samples, n=20, method="inclusive")[-1]
        show(f"{work}, ms ({len(samples)} samples; {machine()})", {"median": median(samples), "95th": high})
        rows.append(Row(f"{work}, 95th percentile", high, limit, "ms"))
    return rows


def _run(notebook: Notebook, index: int) -> None:
    notebook.run(index)
    notebook.wait_until_done()


def _delta_to_pixels(notebook: Notebook, url: str) -> list[float]:
    _run(notebook, 1)
    notebook.output(1).get_by_text(f"@{STAMPS - 1}@").wait_for()
    notebook.page.wait_for_function(f"seen.length === {STAMPS}")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        sent = json.load(response)
    return [seen - 1e3 * left for seen, left in zip(notebook.page.evaluate("seen"), sent, strict=True)]


def _click_to_start(notebook: Notebook) -> list[float]:
    notebook.run(2)
    answered = "none"
    for _ in range(CLICKS):
        box = notebook.page.locator(f'[data-question]:not([data-question="{answered}"])')
        answered = box.get_attribute("data-question")
        notebook.button("Approve").click()
    notebook.wait_until_done()
    _run(notebook, 3)
    starts = json.loads(notebook.output(3).inner_text())
    return [
        1e3 * start - click for start, click in zip(starts, notebook.page.evaluate("clicks"), strict=True)
    ]
