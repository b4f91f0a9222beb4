"""`%kaji_replay` in a real JupyterLab."""

import json

from playwright.sync_api import expect

from tests.support.book import python

LONG = """\
import kaji_nb
from kaji_nb.events.models import MessageDelta, ReasoningStarted, UserMessage
log = kaji_nb.session("long")
words = (MessageDelta(delta=f"w{n}" + ("\\n\\n" if n % 50 == 0 else " ")) for n in range(9998))
for n, event in enumerate([UserMessage(content="count"), ReasoningStarted(), *words]):
    log.append(event.model_copy(update={"timestamp": 1 + n / 100}), "turn")
%kaji_replay -s long"""


def test_the_player_plays_steps_scrubs_inspects_and_runs_nothing(lab, model):
    for answer in (python("runs.append(1)\nprint('<b>ran</b>')"), "First answer.", "Second answer."):
        model.answer(answer)
    cells = [
        "%load_ext kaji_nb\nruns = []",
        "%kaji --allow write one",
        "%kaji two",
        "%kaji_replay",
        "runs",
        LONG,
    ]
    with lab.notebook(*cells) as notebook:
        notebook.run_all()
        notebook.wait_until_done()
        player = notebook.output(3).locator(".k-poster .k-player")
        screen, status, inspector = (player.locator(part) for part in (".k-screen", "output", ".k-inspector"))
        expect(screen).to_contain_text("Second answer.")
        expect(player.get_by_label("Timeline").locator("svg")).to_have_count(3)

        player.get_by_role("button", name="What the model saw").click()
        expect(inspector).to_contain_text("<b>ran</b>")
        expect(inspector).not_to_contain_text("Second answer.")

        player.get_by_label("Position").fill("0")
        player.get_by_role("button", name="Raw event").click()
        player.get_by_role("button", name="Step forward").click()
        expect(status).to_contain_text("user.message · 2 of")
        expect(inspector).to_contain_text('"content": "one"')
        expect(screen.locator("> :not(.k-foot)")).to_have_text("[1] one")

        player.get_by_label("Speed").select_option("4")
        player.get_by_role("button", name="Play").click()
        expect(status).to_contain_text("agent.turn.ended")
        expect(screen).to_contain_text("Second answer.")

        long = notebook.output(5).locator(".k-poster .k-player")
        expect(long.locator("output")).to_contain_text("10,000 of 10,000")
        long.get_by_label("Position").fill("5000")
        expect(long.locator(".k-screen .k-prose p").last).to_contain_text("w4998")
        for key, position in (("ArrowRight", "5,002"), ("ArrowLeft", "5,001"), ("ArrowDown", "5,000")):
            long.get_by_label("Position").press(key)
            expect(long.locator("output")).to_contain_text(f"{position} of")
        long.get_by_role("button", name="Play").click()
        expect(long.locator(".k-screen")).to_contain_text("w5020")
        pause = long.get_by_role("button", name="Pause")
        assert pause.bounding_box()["height"] == long.get_by_label("Step back").bounding_box()["height"]
        pause.click()
        expect(long.get_by_role("button", name="Play")).to_be_visible()

        notebook.run(4)
        notebook.wait_until_done()
        expect(notebook.output(4)).to_contain_text("[1]")
        saved = json.dumps(notebook.save().cells[3].outputs)
        assert "widget" not in saved and "Second answer." in saved
        assert len(model.requests) == 3
        assert not notebook.errors

        notebook.restart()
        expect(player.get_by_role("alert")).to_contain_text("Run this cell again")
        expect(player.get_by_role("button", name="Play")).to_be_disabled()
