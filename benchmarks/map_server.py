"""A Chat Completions mock that answers at once. It prints its port, and serves until it is ended."""

import asyncio
import json
import re

LABELS = ("positive", "neutral", "negative")


def review(number: int) -> str:
    return f"Review {number}: the parcel came on a Tuesday, and the kettle inside boils water as promised."


def answer(number: int) -> dict[str, object]:
    return {"number": number, "label": LABELS[number % 3]}


def respond(body: bytes) -> bytes:
    request = json.loads(body)
    number = int(re.search(rb"Review (\d+)", body)[1])
    text = json.dumps(answer(number))
    read, written = 100 + number % 997, 10 + number % 13  # As in real use, few items cost the same.
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    head = {"id": "c", "created": 1, "model": request["model"]}
    if request.get("stream"):
        deltas = [{"role": "assistant", "content": ""}]
        deltas += [{"content": text[at : at + 4]} for at in range(0, len(text), 4)]
        events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        events += [{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}]
        events += [{"choices": [], "usage": usage}]
        lines = [json.dumps({**head, "object": "chat.completion.chunk", **event}) for event in events]
        kind, content = "text/event-stream", "".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"])
    else:
        message = {"role": "assistant", "content": text}
        if tools := request.get("tools"):
            function = {"name": tools[0]["function"]["name"], "arguments": text}
            message |= {
                "content": None,
                "tool_calls": [{"id": "t", "type": "function", "function": function}],
            }
        choices = [{"index": 0, "message": message, "finish_reason": "tool_calls" if tools else "stop"}]
        whole = {**head, "object": "chat.completion", "choices": choices, "usage": usage}
        kind, content = "application/json", json.dumps(whole)
    return (
        f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode()
    )


async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
            writer.write(respond(await reader.readexactly(int(length))))
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def serve() -> None:
    server = await asyncio.start_server(talk, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve())
