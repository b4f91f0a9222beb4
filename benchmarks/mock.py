"""A Chat Completions server on loopback, in a process of its own. The prompt says what it answers.

Like a vendor's, it sends each event as an HTTP chunk of its own. Unlike one, it does not make anyone wait,
unless the prompt ends in `over N ms`.
"""

import asyncio
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks.peers import CHECKOUT

Json = dict[str, Any]
_PROMPT = re.compile(r"Give me (\d+) (\w+)(?: over (\d+) ms)?")
_SECTION = """## Region {0}

Revenue in region {0} was **{0},500** units, see `sales[{0}]`.

| quarter | units |
|---|---|
| Q1 | {0} |

```python
total = sales[{0}].sum()
```

"""


def prompt(count: int, kind: str, milliseconds: int = 0) -> str:
    return f"Give me {count} {kind}" + (f" over {milliseconds} ms" if milliseconds else "")


def words(count: int) -> str:
    """`count` deltas of four characters, in paragraphs of a hundred."""
    return "".join(f"{n % 100:02}\n\n" if n % 100 == 99 else f"w{n % 100:02} " for n in range(count))


def code(count: int) -> str:
    return "```python\n" + "".join(f"total += sales[{n:04}]\n" for n in range(count // 5)) + "```"


def table(count: int) -> str:
    return "| n | units |\n|---|---|\n" + "".join(f"| {n:06} | {n:06} |\n" for n in range(count // 5))


def paragraph(count: int) -> str:
    return words(count).replace("\n\n", ". ")


def blocks(count: int) -> str:
    return "".join(map(_SECTION.format, range(count // 4)))


TEXTS = {"deltas": words, "code": code, "table": table, "paragraph": paragraph, "blocks": blocks}


def _text(text: str) -> list[Json]:
    return [{"content": text[at : at + 4]} for at in range(0, len(text), 4)]


def _call(id: str, name: str, **arguments: object) -> list[Json]:
    text = json.dumps(arguments)
    head = {"id": id, "type": "function", "function": {"name": name, "arguments": ""}}
    pieces = [{"function": {"arguments": text[at : at + 4]}} for at in range(0, len(text), 4)]
    return [{"tool_calls": [{"index": 0, **fragment}]} for fragment in (head, *pieces)]


def _script(count: int, kind: str, results: list[str], id: str) -> list[Json]:
    """The deltas of the next response. What tools returned goes into the answer, where it is checked."""
    match kind:
        case _ if kind in TEXTS:
            return _text(TEXTS[kind](count))
        case "stamps":
            return [{"content": f"@{n}@ " + "\n\n" * (n % 20 == 19)} for n in range(count)]
        case "steps" if len(results) < count:
            return _call(id, "add", a=int(results[-1]) if results else 0, b=2)
        case "fragments" if not results:
            rows = "".join(f"    {n:010},\n" for n in range(count // 4))
            return _call(id, "run_python", code=f"rows = '''\n{rows}'''\nrows.count(',') * 4")
        case "lines" if not results:
            return _call(id, "run_python", code=f"for n in range({count}):\n    print('line', n + 1)")
        case "clicks" if len(results) < count:
            return _call(id, "run_python", code="starts.append(time.time())\nlen(starts)")
    return _text(f"The result is {results[-1].split()[-1]}.")


def _whole(deltas: list[Json]) -> Json:
    message: Json = {"role": "assistant", "content": "".join(d.get("content", "") for d in deltas) or None}
    if calls := [delta["tool_calls"][0] for delta in deltas if "tool_calls" in delta]:
        function = calls[0]["function"] | {"arguments": "".join(c["function"]["arguments"] for c in calls)}
        message["tool_calls"] = [{"id": calls[0]["id"], "type": "function", "function": function}]
    return message


async def _answer(request: Json, write: Callable[[bytes], None], sent: list[float]) -> None:
    messages = request["messages"]
    asked = max(n for n, message in enumerate(messages) if message["role"] == "user")
    count, kind, milliseconds = _PROMPT.findall(json.dumps(messages[asked]))[-1]
    results = [message["content"] for message in messages[asked:] if message["role"] == "tool"]
    deltas = _script(int(count), kind, results, f"call_{time.monotonic_ns():x}")
    end = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in deltas[0] else "stop"}
    read = 50 + len(messages) * 20
    usage = {"prompt_tokens": read, "completion_tokens": len(deltas), "total_tokens": read + len(deltas)}
    head = {"id": "chatcmpl-mock", "created": 1, "model": request["model"]}
    if not request.get("stream"):
        choices = [{**end, "message": _whole(deltas)}]
        return write(_document({**head, "object": "chat.completion", "choices": choices, "usage": usage}))

    def event(*choices: Json, **rest: object) -> bytes:
        return _chunk(json.dumps({**head, "object": "chat.completion.chunk", "choices": choices, **rest}))

    opening = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    opening += event({"index": 0, "delta": {"role": "assistant"}, "finish_reason": None})
    chunks = [event({"index": 0, "delta": delta, "finish_reason": None}) for delta in deltas]
    closing = event({**end, "delta": {}}) + event(usage=usage) + _chunk("[DONE]") + b"0\r\n\r\n"
    if not milliseconds:
        return write(b"".join([opening, *chunks, closing]))
    write(opening)
    began = time.time()
    sent.clear()
    for n, chunk in enumerate(chunks):
        if (early := began + n / len(chunks) * int(milliseconds) / 1000 - time.time()) > 0:
            await asyncio.sleep(early)
        sent.append(time.time())
        write(chunk)
    return write(closing)


def _chunk(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def _document(value: object) -> bytes:
    body = json.dumps(value).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (
        len(body),
        body,
    )


async def _serve() -> None:
    sent: list[float] = []  # When each delta of the last paced response left. A GET tells.

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                await _answer(json.loads(await reader.readexactly(int(length[1]))), writer.write, sent)
            writer.write(_document(sent))
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    server = await asyncio.start_server(talk, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


@contextmanager
def serving(module: str = __name__) -> Iterator[str]:
    """Run a mock that prints its port, and give its base URL."""
    with subprocess.Popen([sys.executable, "-m", module], stdout=subprocess.PIPE, cwd=CHECKOUT) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.terminate()


if __name__ == "__main__":
    asyncio.run(_serve())
