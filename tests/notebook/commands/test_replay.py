from html import unescape


def test_headless_it_leaves_a_poster_and_mistakes_are_named(kernel, model):
    assert "no turns to play" in kernel.run("%kaji_replay").error
    model.answer("An <i>answer</i>.")
    kernel.run("%kaji hello\n%kaji_save played.jsonl\n%kaji_reset")
    cell = kernel.run("%kaji_replay played.jsonl 1", allow_stdin=False)
    assert "[1] hello → An &lt;i&gt;answer" in cell.html
    assert "from 1 to 1" in kernel.run("%kaji_replay played.jsonl 2").error


def test_the_inspector_has_the_system_prompt_and_tools_that_no_output_stores(book):
    def seen(turn):
        book.kernel.run(f"%kaji_replay {turn}\nfrom kaji_nb.notebook.extension import current")
        book.kernel.run("frames = current().players[-1]._renderer")
        return unescape(book.kernel.value("frames.seen(len(frames.events) - 1)"))

    book.add("%config Kaji.system = 'Answer in French.'")
    page = book.add("%kaji one", "Un.")
    [request] = book.model.requests
    book.add("%config Kaji.system = 'Answer in Dutch.'")
    book.model.fail(400, "No")
    book.add("%kaji --no-tools two")
    first, failed = seen(1), seen(2)
    assert request["messages"][0]["content"] in first
    assert request["tools"] and all(tool["function"]["description"] in first for tool in request["tools"])
    assert "in Dutch" in failed and "run_python:" not in failed
    assert "You are kaji" not in str(page.outputs)
