"""The questions other than approvals: consent, release and inquiry."""

import asyncio
import json

import pytest

from kaji_nb.events.extensions import Image
from kaji_nb.notebook.display.views.card import question_html
from kaji_nb.notebook.kernel.question_queue import Grants, QuestionQueue, Release
from kaji_nb.runtime.provider import Message
from tests.providers.local.conftest import cache_dir, hub  # noqa: F401
from tests.support.a2a import remote, running_remote  # noqa: F401
from tests.support.vendor import Call


@pytest.fixture
def download(kernel, hub, cache_dir):  # noqa: F811
    hub.repositories["acme/tiny-GGUF"] = {"tiny-Q4_K_M.gguf": b"GGUF" + bytes(9_000_000)}
    hub.cut_after, hub.stalls = 4_500_000, True
    kernel.run(f"%env HF_ENDPOINT={hub.url}\n%env KAJI_CACHE_DIR={cache_dir}")
    return hub


def test_a_download_asks_shows_progress_and_can_be_stopped(kernel, download, cache_dir):  # noqa: F811
    turn = kernel.start("%kaji -m local:acme/tiny-GGUF hi")
    kernel.question(turn)
    assert "9 MB" in turn.card and not download.downloads
    kernel.click(turn, "approve")
    kernel.wait(lambda: " of 9 MB" in turn.card)
    kernel.wait(lambda: any(part.stat().st_size for part in cache_dir.rglob("*.gguf")))
    assert '<progress aria-label="Downloading' in turn.card and "data-question" not in turn.card
    kernel.send(turn, action="stop")
    assert "Stopped" in kernel.finish(turn).error

    again = kernel.begin("%kaji -m local:acme/tiny-GGUF hi")
    kernel.question(again)
    assert "of it already here" in again.card and "<progress" not in again.card
    kernel.click(again, "reject")
    assert "was not downloaded" in kernel.finish(again).error and len(download.downloads) == 1


def test_without_widgets_a_download_asks_by_input(kernel, download):
    kernel.hide_widgets()
    turn = kernel.start("%kaji -m local:acme/tiny-GGUF hi")
    assert "9 MB" in kernel.type("y")
    kernel.wait(lambda: " of 9 MB" in turn.text, 20)
    kernel.manager.interrupt_kernel()
    assert "Stopped" in kernel.finish(turn).error and "MB" not in turn.text


@pytest.mark.parametrize("shows_widgets", [True, False])
@pytest.mark.parametrize("sends", [True, False])
def test_a_result_goes_to_the_model_only_once_released(kernel, model, shows_widgets, sends):
    if not shows_widgets:
        kernel.hide_widgets()
    model.answer(Call("run_python", {"code": "print(1000 + 234)"}))
    model.answer("Thanks.")
    turn = kernel.start("%config Kaji.share = 'schema'\n%kaji --allow write go")
    if shows_widgets:
        kernel.question(turn)
        assert "1234" in turn.card.partition("Send this result")[2] and len(model.requests) == 1
        kernel.click(turn, "approve" if sends else "reject")
    else:
        assert "1234" in kernel.type("y" if sends else "n")
    assert ("not sent to the model" in kernel.finish(turn).text) != sends
    assert ("1234" in json.dumps(model.requests[-1]["messages"])) == sends


def test_a_picture_is_shown_before_it_is_released():
    picture = Image(media_type="image/png", data="iVBORw0KGgo=")
    html = question_html(Release(Message("user", "", [picture])))
    assert "with 1 picture?" in html and f"data:image/png;base64,{picture.data}" in html


async def ask_for_year(job):
    if job.is_new:
        return await job.status("input_required", "Which <b>year</b>?")
    return await job.status("completed", f"Done for {job.text}")


def test_a_remote_agent_gets_the_users_own_words(kernel, remote):  # noqa: F811
    remote.script = ask_for_year
    turn = kernel.start(f"%kaji -m {remote.spec} Count")
    kernel.click(turn, "answer", "  ")
    assert "Which &lt;b&gt;year" in turn.card
    kernel.click(turn, "answer", "2020")
    assert "Done for 2020" in kernel.finish(turn).text

    later = kernel.start(f"%kaji -m {remote.spec} Count again")
    kernel.click(later, "reject")
    assert "Waiting" in kernel.finish(later).text
    assert "Done for 2021" in kernel.run(f"%kaji -m {remote.spec} 2021").text


def test_without_widgets_an_answer_may_be_any_word(kernel, remote):  # noqa: F811
    remote.script = ask_for_year
    kernel.hide_widgets()
    turn = kernel.start(f"%kaji -m {remote.spec} Count")
    assert "year" in kernel.type("stop")
    assert "Done for stop" in kernel.finish(turn).text


def test_questions_that_come_at_once_are_asked_in_turn():
    async def main():
        questions = QuestionQueue(Grants())
        asked = asyncio.gather(questions.inquire("first"), questions.inquire("second"))
        async with asyncio.timeout(10):
            while not asked.done():
                if question := questions.question:
                    questions.answer(question.id, "answer", question.text.upper())
                await asyncio.sleep(0)
        return asked.result()

    assert asyncio.run(main()) == ["FIRST", "SECOND"]


@pytest.mark.parametrize("unattended", [False, True])
def test_consent_that_nobody_can_give_is_a_no_unless_nothing_is_sent(unattended):
    async def asked():
        questions = QuestionQueue(Grants())
        answer = asyncio.ensure_future(questions.confirm("Go on?", unattended=unattended))
        while questions.question is None:
            await asyncio.sleep(0)
        questions.answer(questions.question.id, "nobody")
        return await answer

    assert asyncio.run(asked()) is unattended
