import asyncio

from tests.support.manual import each_edition


async def run_tests(job):
    await job.status("working", "Collecting")
    await job.artifact("log", "..", name="log.txt")
    await job.artifact("log", "F\n", append=True)
    await job.artifact("report", {"raw": "YSxi", "filename": "report.csv"}, {"data": {"failed": 1}})
    await job.status("completed", "1 failed")


@each_edition("remote-agents", "how-to/remote-agents.md")
def test_the_examples_of_the_page_run(kernel, remote, examples):
    remote.script = run_tests
    for example in examples:
        cell = kernel.run(example.replace("http://localhost:9999", remote.url))
        assert cell.status == "ok", cell.error
    assert kernel.value("summary, tester.risk") == ({"failed": 1}, "external_effect")
    assert (kernel.folder / "results" / "report.csv").read_text() == "a,b"


def test_the_card_streams_asks_and_goes_on(kernel, remote):
    async def script(job):
        if job.is_new:
            await job.artifact("log", "first ", name="log.txt")
            await job.artifact("log", "second", append=True)
            return await job.status("input_required", "Which branch?")
        return await job.status("completed", f"Compared with {job.text}")

    remote.script = script
    cell = kernel.start(f"%%kaji -m {remote.spec}\nReview")
    kernel.wait(lambda: "first second" in cell.card and "Which branch?" in cell.card)
    kernel.click(cell, "answer", "main")
    assert kernel.finish(cell).status == "ok"
    assert "Compared with main" in cell.html


def test_only_what_is_attached_is_sent(kernel, remote):
    kernel.run("salaries = [73519]; sizes = [86241]")
    kernel.run(f"%%kaji -m {remote.spec}\nWhat is in `salaries`?")
    kernel.run(f"%%kaji -m {remote.spec} -v sizes\nAnd here?")
    first, second = remote.messages
    assert first["parts"] == [{"text": "What is in `salaries`?"}]
    assert "86241" in str(second)
    assert "73519" not in str(second)
    assert second["contextId"]


def test_stop_cancels_the_task(kernel, remote):
    async def script(job):
        await job.status("working", "Still busy")
        await asyncio.Future()

    remote.script = script
    cell = kernel.start(f"%%kaji -m {remote.spec}\nGo")
    kernel.wait(lambda: "Still busy" in cell.card)
    kernel.send(cell, action="stop")
    kernel.finish(cell)
    assert remote.cancelled


def test_a_recorded_turn_replays_without_the_agent(kernel, remote):
    remote.script = run_tests
    source = f"%%kaji -m {remote.spec} --into summary\nTest"
    kernel.run("%kaji_tape remote.jsonl")
    kernel.run(source)
    kernel.run("%reset -f\n%reload_ext kaji_nb\n%kaji_tape remote.jsonl")
    cell = kernel.run(source)
    assert "Replayed" in cell.text, cell.error
    assert "..F" in cell.text
    assert (kernel.value("summary"), len(remote.messages)) == ({"failed": 1}, 1)
