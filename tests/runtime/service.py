"""An agent behind FastAPI. `python -m tests.runtime.service STORE` serves it, and prints its port."""

import asyncio
import socket
import sys

import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

import kaji_nb
from kaji_nb.testing import ScriptedProvider, call

app = FastAPI()


@kaji_nb.tool(risk="external_effect")
async def refund(context: kaji_nb.ToolContext):
    print("refunding for", context.deps, flush=True)
    await asyncio.Event().wait()


def answer(request):
    if request.messages[-1].content == "refund":
        return call("refund")
    return " | ".join(message.content for message in request.messages if message.role != "assistant")


@app.get("/ask")
async def ask(user: str, prompt: str):
    return (await agent.turn(prompt, principal=user)).value


@app.get("/stream")
async def stream(user: str, prompt: str):
    events = agent.stream(prompt, principal=user, deps=f"{user}'s account")
    return StreamingResponse(f"{event.type}\n" async for event in events)


if __name__ == "__main__":
    agent = kaji_nb.Agent(
        ScriptedProvider(answer), tools=[refund], approve=lambda call: True, store=sys.argv[1]
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
