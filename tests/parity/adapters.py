"""The adapter scenarios: our providers, through the real SDKs, down to a scripted HTTP transport."""

import json
from functools import partial

import anthropic
import httpx2
import openai
import pytest

from kaji_nb import Agent
from kaji_nb.providers.resolve import resolve
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.runtime.provider import Finish, ProviderError
from kaji_nb.runtime.tools import Tool
from tests.parity.snapshot import pick, snapshot
from tests.runtime.kit import of_type

HEAD, TAIL = '{"q":', '"new"}'


class AfterOneCall:
    """Makes the scenario's earlier call. The vendor's provider gets each later request of the turn."""

    def __init__(self, provider):
        self.info, self.prepare, self._provider = provider.info, provider.prepare, provider

    async def respond(self, request, reply):
        if len(request.messages) > 1:
            return await self._provider.respond(request, reply)
        reply.call(0, id="prior-call", name="lookup", arguments='{"q": "old"}')
        return Finish()


class OpenAI:
    spec, client = "openai-chat:gpt-5.4-mini", openai.AsyncOpenAI

    @staticmethod
    def answer(stream):
        def call(id, arguments, **place):
            return {
                **place,
                "id": id,
                "type": "function",
                "function": {"name": "lookup", "arguments": arguments},
            }

        def chunk(reason=None, **delta):
            return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

        usage = {"prompt_tokens": 5, "completion_tokens": 3}
        if not stream:
            calls = [call("call-ok", HEAD + TAIL), call("call-bad", HEAD)]
            message = {"role": "assistant", "content": "provider text", "tool_calls": calls}
            return {
                "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
                "usage": usage,
            }
        return [
            chunk(content="provider "),
            chunk(tool_calls=[call("call-ok", HEAD, index=0)]),
            chunk(
                tool_calls=[{"index": 0, "function": {"arguments": TAIL}}, call("call-bad", HEAD, index=1)]
            ),
            chunk("tool_calls", content="text"),
            {"choices": [], "usage": usage},
        ]

    @staticmethod
    def neutral(body):
        def message(sent):
            calls = [
                {
                    "id": c["id"],
                    "name": c["function"]["name"],
                    "arguments": json.loads(c["function"]["arguments"]),
                }
                for c in sent.get("tool_calls", ())
            ]
            return {**sent, "content": sent["content"] or "", **({"tool_calls": calls} if calls else {})}

        return {
            "messages": list(map(message, body["messages"])),
            "tools": [t["function"] for t in body["tools"]],
        }


class Anthropic:
    spec, client = "anthropic:claude-sonnet-4-6", anthropic.AsyncAnthropic

    @staticmethod
    def answer(stream):
        def call(id, arguments):
            return {"type": "tool_use", "id": id, "name": "lookup", "input": arguments}

        def block(index, start, *deltas):
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}

        if not stream:
            content = [{"type": "text", "text": "provider text"}, call("call-ok", {"q": "new"})]
            usage = {"input_tokens": 5, "output_tokens": 3}
            return {"type": "message", "content": content, "stop_reason": "tool_use", "usage": usage}
        head, tail = ({"type": "input_json_delta", "partial_json": piece} for piece in (HEAD, TAIL))
        return [
            {"type": "message_start", "usage": {"input_tokens": 5, "output_tokens": 0}},
            *block(0, {"type": "text", "text": ""}, {"type": "text_delta", "text": "provider text"}),
            *block(1, call("call-ok", {}), head, tail),
            *block(2, call("call-bad", {}), head),
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 3}},
            {"type": "message_stop"},
        ]

    @staticmethod
    def neutral(body):
        def text(content):
            return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)

        def message(sent):
            blocks = [] if isinstance(sent["content"], str) else sent["content"]
            if results := [block for block in blocks if block["type"] == "tool_result"]:
                (result,) = results
                return {
                    "role": "tool",
                    "tool_call_id": result["tool_use_id"],
                    "content": text(result["content"]),
                }
            calls = [
                {"id": block["id"], "name": block["name"], "arguments": block["input"]}
                for block in blocks
                if block["type"] == "tool_use"
            ]
            return {**sent, "content": text(sent["content"]), **({"tool_calls": calls} if calls else {})}

        tools = [
            {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}
            for tool in body["tools"]
        ]
        return {"system": body["system"], "messages": list(map(message, body["messages"])), "tools": tools}


def http_response(answer):
    if isinstance(answer, dict):
        return httpx2.Response(200, json=answer)
    text = "".join(f"data: {json.dumps(event)}\n\n" for event in answer)
    return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})


async def answer_and_error(provider):
    """One turn, in which the vendor answers once and then cannot be reached."""
    lookup = Tool("lookup", "Lookup", {"type": "object"}, lambda q: {"ok": True}, risk="read")
    with pytest.raises(ProviderError) as caught:
        await Agent(AfterOneCall(provider), tools=[lookup], system="system").turn("lookup")
    (message,) = of_type(caught.value.turn, "agent.message.completed")
    _, *calls = of_type(caught.value.turn, "tool.call.requested")
    return {
        **message.model_dump(include={"content", "tokens", "cost_usd"}),
        "tool_calls": [{"id": c.tool_call_id, "name": c.tool_name, "arguments": c.tool_args} for c in calls],
        "provider_error": pick(caught.value, "type", "code", "service", "action", "status", "retryable"),
    }


async def adapter(vendor, stream):
    bodies = []

    def serve(sent):
        if bodies:
            raise OSError("the connection is gone")
        bodies.append(json.loads(sent.content))
        return http_response(vendor.answer(stream))

    async with httpx2.AsyncClient(transport=httpx2.MockTransport(serve), trust_env=False) as http:
        client = vendor.client(api_key="fake-parity-key", http_client=http)
        provider = resolve(vendor.spec, ModelSettings(client=client, max_tokens=64, stream=stream, retries=0))
        result = await answer_and_error(provider)
    requests = [{"model": body["model"], "stream": body["stream"], **vendor.neutral(body)} for body in bodies]
    return snapshot(result, provider_requests=requests, provider_responses=[result])


def scenarios():
    return {
        f"{vendor.__name__.lower()}-{mode}": partial(adapter, vendor, mode == "stream")
        for vendor in (OpenAI, Anthropic)
        for mode in ("non-stream", "stream")
    }
