from playwright.sync_api import expect

from tests.batch.oracle import Held, Oracle, Status, typed

CALL = """\
import kaji_nb
from typing import Literal
reviews = [f"Review {n}: it came on a Tuesday, and it boils water <b>as promised</b>." for n in range(40)]
result = kaji_nb.map(reviews, "Is it praise?", type=Literal["praise", "complaint"], concurrency=4)"""


def test_stop_resume_and_replay_after_a_restart(lab, tmp_path):
    def reply(item):
        number = int(item.split()[1].rstrip(":"))
        answer = typed("praise" if number % 3 else "complaint")
        return Status(400, "Not that") if number == 2 else Held(answer) if number >= 25 else answer

    with Oracle() as oracle, lab.notebook(f"%env OPENAI_BASE_URL={oracle.url}/v1", CALL) as notebook:
        oracle.reply, card = reply, notebook.output(1)
        notebook.run_all()
        expect(card).to_contain_text("24 of 40 done · 1 failed")
        expect(card.get_by_role("cell", name="complaint").first).to_be_visible()
        notebook.page.screenshot(path=tmp_path / "live.png")
        notebook.button("Stop").click()
        notebook.wait_until_done()
        expect(card).to_contain_text("Stopped")
        notebook.page.screenshot(path=tmp_path / "stopped.png")

        oracle.gate.open()
        notebook.run(1)
        expect(card).to_contain_text("39 of 40 done · 1 failed · 24 reused")
        notebook.wait_until_done()
        assert notebook.save().cells[1].outputs[0].metadata.kaji.format == "kaji-nb/map"

        oracle.asked.clear()
        notebook.restart()
        notebook.run_all()
        expect(card).to_contain_text("39 of 40 done · 1 failed · 39 reused")
        notebook.page.screenshot(path=tmp_path / "replayed.png")
        assert oracle.asked[0].startswith("Review 2:") and len(set(oracle.asked)) == 1  # Only what failed.
        assert not notebook.errors
