"""A notebook with Ollama's smallest context."""

import json

from tests.integrations.web import Web


def reply(**message):
    return {"choices": [{"message": message, "finish_reason": "stop"}]}


def test_a_long_result_is_cut_to_fit_and_replays_alike(book):
    call = {"id": "c", "function": {"name": "run_python", "arguments": {"code": "print('word ' * 20_000)"}}}
    with Web() as ollama:
        ollama.reply({"models": [{"name": "qwen3:8b", "context_length": 4096}]})
        ollama.reply(reply(tool_calls=[call]))
        ollama.reply(reply(content="Many words."))
        book.kernel.run(f"%env OLLAMA_HOST={ollama.url}")
        book.add("%%kaji -m ollama:qwen3:8b --allow write\nPrint many words.")
        book.kernel.run("import os; del os.environ['OLLAMA_HOST']")
    assert "Many words." in book.last.text and "OLLAMA_CONTEXT_LENGTH" in book.last.text
    assert len(json.loads(ollama.seen[-1].body)["messages"][-1]["content"]) <= 2048
    book.reopen()
    book.kernel.run("%load_ext kaji_nb\n%env KAJI_REPLAY=only")
    (cell,) = book.run_all()
    book.kernel.run("import os; del os.environ['KAJI_REPLAY']")
    assert cell.status == "ok" and "Replayed" in cell.text, cell.error
