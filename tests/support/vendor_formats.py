"""The three wire formats from the server's side: what each refuses, and how each answers."""

import hashlib
import json
import re

from tests.support.vendor_script import Call, Thinking


class Refusal(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Refusal(message)


def sign(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def check_function(name, arguments=None):
    require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"Invalid function name {name!r}")
    try:
        require(arguments is None or isinstance(json.loads(arguments), dict), "Arguments must be an object")
    except ValueError:
        raise Refusal("Arguments are not valid JSON") from None


def check_fields(value, allowed):
    for name in value:
        require(name in allowed.split(), f"{name}: Extra inputs are not permitted")


def words(block):
    return "".join(piece for piece in block if isinstance(piece, str))


class Pairing:
    """Every call has an id of its own, and gets one result before anything else is said."""

    def __init__(self):
        self.seen, self.open = set(), set()

    def call(self, id):
        require(id and id not in self.seen, f"Duplicate or empty id {id!r}")
        self.seen.add(id)
        self.open.add(id)

    def result(self, id):
        require(id in self.open, f"No call found for the result {id!r}")
        self.open.remove(id)

    def settled(self):
        require(not self.open, f"No result found for the calls {sorted(self.open)}")


class Chat:
    """Models named deepseek-*, gemini-* and gpt-6* are as demanding as their namesakes."""

    overload = {"error": {"message": "Overloaded", "type": "server_error"}}  # noqa: RUF012

    def __init__(self, body):
        self.body, self.model = body, body["model"]

    def check(self):
        require(
            not (self.model.startswith("gpt-6") and self.body.get("tools")),
            f"Function tools are not supported for {self.model} in /v1/chat/completions. Use /v1/responses.",
        )
        require(self.body.get("tools") != [], "[] is too short - 'tools'")
        require(self.body.get("stream") or "stream_options" not in self.body, "Options need a stream")
        for tool in self.body.get("tools", ()):
            check_function(tool["function"]["name"])
        pairing = Pairing()
        for message in self.body["messages"]:
            thinking = "reasoning_content reasoning reasoning_details thinking_blocks extra_content"
            check_fields(message, f"role content tool_calls tool_call_id {thinking}")
            require(message["content"] or message.get("tool_calls"), "Messages must not be empty")
            if message["role"] == "tool":
                require(
                    isinstance(message["content"], str), "Image URLs are only allowed for the role 'user'"
                )
                pairing.result(message["tool_call_id"])
            else:
                pairing.settled()
            for call in message.get("tool_calls", ()):
                pairing.call(call["id"])
                check_function(**call["function"])
                self.check_thinking(message, call)
        pairing.settled()

    def check_thinking(self, message, call):
        if self.model.startswith("deepseek"):
            require("reasoning_content" in message, "The reasoning_content must be passed back to the API")
        if self.model.startswith("gemini"):
            signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            require(signature, "Function call is missing a thought_signature")
            valid = (sign(call["function"]["name"]), "skip_thought_signature_validator")
            require(signature in valid, "Corrupted thought signature")
        else:
            check_fields(call, "id type function")

    def chunk(self, delta, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion.chunk",
            "model": self.model,
            "choices": [choice],
        }

    def call(self, call, arguments):
        written = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
        if self.model.startswith("gemini"):
            written["extra_content"] = {"google": {"thought_signature": sign(call.name)}}
        return written

    def reason(self, answer):
        named = {"length": "length", "refusal": "content_filter", "stop": "stop"}
        return named.get(answer.stop, "tool_calls" if answer.calls else "stop")

    def usage(self, usage):
        return usage and {
            "prompt_tokens": usage["input"],
            "completion_tokens": usage["output"],
            "prompt_tokens_details": {"cached_tokens": usage.get("cache_read", 0)},
        }

    def stream(self, answer):
        yield self.chunk({"role": "assistant", "content": ""})
        index = -1
        for part in answer.parts:
            if isinstance(part, str):
                yield self.chunk({"content": part})
            elif isinstance(part, Thinking):
                yield self.chunk({"reasoning_content": part.text})
            elif isinstance(part, Call):
                index += 1
                yield self.chunk({"tool_calls": [{"index": index, **self.call(part, "")}]})
                for piece in part.fragments():
                    delta = {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
                    yield self.chunk(delta) if isinstance(piece, str) else piece
            else:
                yield part
        yield self.chunk({}, self.reason(answer))
        if answer.usage and self.body.get("stream_options", {}).get("include_usage"):
            yield {"choices": [], "usage": self.usage(answer.usage)}
        yield b"data: [DONE]\n\n"

    def whole(self, answer):
        message = {
            "role": "assistant",
            "content": words(answer.parts) or None,
            "reasoning_content": "".join(p.text for p in answer.parts if isinstance(p, Thinking)) or None,
            "tool_calls": [self.call(call, call.raw()) for call in answer.calls] or None,
        }
        choice = {"index": 0, "message": message, "finish_reason": self.reason(answer)}
        return {"object": "chat.completion", "choices": [choice], "usage": self.usage(answer.usage)}


class Responses:
    overload = {"type": "error", "code": "server_error", "message": "Overloaded"}  # noqa: RUF012

    def __init__(self, body):
        self.body, self.model = body, body["model"]

    def check(self):
        require("max_tokens" not in self.body and "messages" not in self.body, "Unsupported parameter")
        for tool in self.body.get("tools", ()):
            check_function(tool["name"])
        pairing, items = Pairing(), self.body["input"]
        for item, following in zip(items, [*items[1:], {}], strict=True):
            match item.get("type", "message"):
                case "function_call":
                    require(len(item["call_id"]) <= 64, "call_id is too long")
                    pairing.call(item["call_id"])
                    check_function(item["name"], item["arguments"])
                case "function_call_output":
                    require(item["output"], "Output must not be empty")
                    pairing.result(item["call_id"])
                case "reasoning":
                    secret = sign(self.model, item["summary"])
                    require(
                        item.get("encrypted_content") == secret, "The encrypted content could not be verified"
                    )
                    led_to = following.get("type") in ("function_call", "message", "reasoning")
                    require(led_to, "An item was provided without its required following item")
                case _:
                    check_fields(item, "type role content phase")
                    require(item["content"], "Messages must not be empty")
                    is_input = item["role"] == "user" or isinstance(item["content"], str)
                    require(is_input, "An output message needs an id and a status")
                    for block in item["content"] if isinstance(item["content"], list) else ():
                        require(block["type"].startswith("input"), f"Invalid value: {block['type']}")
                    if item["role"] == "user":
                        pairing.settled()
        pairing.settled()

    def item(self, index, block, answer):
        if isinstance(block, Thinking):
            summary = [{"type": "summary_text", "text": block.text}]
            secret = sign(self.model, summary)
            return {"type": "reasoning", "id": f"rs_{index}", "summary": summary, "encrypted_content": secret}
        if isinstance(block, Call):
            call = {"call_id": block.id, "name": block.name, "arguments": block.raw()}
            return {"type": "function_call", "id": f"fc_{index}", **call}
        content = [{"type": "output_text", "text": words(block), "annotations": []}]
        phase = "commentary" if answer.calls else "final_answer"
        return {
            "type": "message",
            "id": f"msg_{index}",
            "role": "assistant",
            "content": content,
            "phase": phase,
        }

    def stream(self, answer):
        yield {
            "type": "response.created",
            "response": {"id": "resp_1", "status": "in_progress", "output": []},
        }
        for index, block in enumerate(answer.blocks()):
            if isinstance(block, Thinking):
                kind, pieces, blank = (
                    "reasoning_summary_text",
                    [block.text],
                    {"summary": [], "encrypted_content": "…"},
                )
            elif isinstance(block, Call):
                kind, pieces, blank = "function_call_arguments", block.fragments(), {"arguments": ""}
            elif isinstance(block, list):
                kind, pieces, blank = "output_text", block, {"content": []}
            else:
                yield block
                continue
            item = self.item(index, block, answer)
            yield {"type": "response.output_item.added", "output_index": index, "item": item | blank}
            delta = {"type": f"response.{kind}.delta", "item_id": item["id"], "output_index": index}
            yield from ({**delta, "delta": piece} if isinstance(piece, str) else piece for piece in pieces)
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        response = self.whole(answer)
        yield {"type": f"response.{response['status']}", "response": response}

    def whole(self, answer):
        cause = {"length": "max_output_tokens", "refusal": "content_filter"}.get(answer.stop)
        blocks = [(i, b) for i, b in enumerate(answer.blocks()) if isinstance(b, Thinking | Call | list)]
        return {
            "object": "response",
            "model": self.model,
            "status": "incomplete" if cause else "completed",
            "incomplete_details": cause and {"reason": cause},
            "error": None,
            "output": [self.item(index, block, answer) for index, block in blocks],
            "usage": answer.usage
            and {
                "input_tokens": answer.usage["input"],
                "output_tokens": answer.usage["output"],
                "input_tokens_details": {"cached_tokens": answer.usage.get("cache_read", 0)},
            },
        }
