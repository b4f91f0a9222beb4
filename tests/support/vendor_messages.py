"""Anthropic's format from the server's side. Thinking is signed together with all that precedes it."""

import json
import re

from tests.support.vendor_formats import Pairing, check_fields, check_function, require, sign, words
from tests.support.vendor_script import Call, Thinking


class Messages:
    overload = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}  # noqa: RUF012

    def __init__(self, body):
        self.body, self.model = body, body["model"]

    def signature(self, position, text):
        prefix = [
            self.model,
            self.body.get("system"),
            self.body.get("tools"),
            self.body["messages"][:position],
        ]
        return sign(prefix, text)

    def check(self):
        require("max_tokens" in self.body, "max_tokens: Field required")
        for tool in self.body.get("tools", ()):
            check_function(tool["name"])
            require(
                tool["input_schema"].get("type") == "object", "input_schema.type: Input should be 'object'"
            )
        pairing = Pairing()
        for position, message in enumerate(self.body["messages"]):
            check_fields(message, "role content")
            require(message["role"] in ("user", "assistant"), "Unexpected role")
            require(message["content"], "All messages must have non-empty content")
            if message["role"] == "assistant":
                pairing.settled()
                require(message["content"][-1]["type"] != "thinking", "The final block cannot be thinking")
            for block in message["content"] if isinstance(message["content"], list) else ():
                self.check_block(block, position, pairing)
                if message["role"] == "user" and block["type"] != "tool_result":
                    pairing.settled()
        pairing.settled()

    def check_block(self, block, position, pairing):
        match block["type"]:
            case "text":
                require(block["text"].strip(), "Text content blocks must be non-empty")
            case "thinking":
                valid = block["signature"] == self.signature(position, block["thinking"])
                require(valid, "Invalid `signature` in `thinking` block")
            case "tool_use":
                require(re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]), "id: String should match pattern")
                pairing.call(block["id"])
                check_function(block["name"], json.dumps(block["input"]))
            case "tool_result":
                pairing.result(block["tool_use_id"])
                require(block["content"], "Content cannot be empty")
                plain = isinstance(block["content"], str)
                require(plain or not block.get("is_error"), "All content must be text if is_error is true")
            case kind:
                require(kind in ("image", "redacted_thinking"), f"Unknown block {kind}")

    def reason(self, answer):
        named = {"length": "max_tokens", "stop": "end_turn", None: "tool_use" if answer.calls else "end_turn"}
        return named.get(answer.stop, answer.stop)

    def usage(self, usage):
        cached = usage and usage.get("cache_read", 0)
        return usage and {
            "input_tokens": usage["input"] - cached,
            "cache_read_input_tokens": cached,
            "output_tokens": usage["output"],
        }

    def stream(self, answer):
        usage = self.usage(answer.usage)
        message = {"model": self.model, "content": [], "usage": usage and usage | {"output_tokens": 1}}
        yield {"type": "message_start", "message": message}
        for index, block in enumerate(answer.blocks()):
            if isinstance(block, Thinking):
                start = {"type": "thinking", "thinking": "", "signature": ""}
                deltas = [
                    {"type": "thinking_delta", "thinking": block.text},
                    {"type": "signature_delta", "signature": self.signature(None, block.text)},
                ]
            elif isinstance(block, Call):
                start = {"type": "tool_use", "id": block.id, "name": block.name, "input": {}}
                deltas = _deltas("input_json_delta", "partial_json", block.fragments())
            elif isinstance(block, list):
                start, deltas = {"type": "text", "text": ""}, _deltas("text_delta", "text", block)
            else:
                yield block
                continue
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for delta in deltas:
                event = {"type": "content_block_delta", "index": index, "delta": delta}
                yield event if isinstance(delta, dict) else delta
            yield {"type": "content_block_stop", "index": index}
        counts = usage and {"output_tokens": usage["output_tokens"]}
        yield {"type": "message_delta", "delta": {"stop_reason": self.reason(answer)}, "usage": counts}
        yield {"type": "message_stop"}

    def whole(self, answer):
        content = []
        for block in answer.blocks():
            if isinstance(block, Thinking):
                signature = self.signature(None, block.text)
                content.append({"type": "thinking", "thinking": block.text, "signature": signature})
            elif isinstance(block, Call):
                arguments = json.loads(block.raw() or "{}")
                content.append({"type": "tool_use", "id": block.id, "name": block.name, "input": arguments})
            elif isinstance(block, list):
                content.append({"type": "text", "text": words(block)})
        reason, usage = self.reason(answer), self.usage(answer.usage)
        return {
            "type": "message",
            "model": self.model,
            "content": content,
            "stop_reason": reason,
            "usage": usage,
        }


def _deltas(type, field, pieces):
    return [{"type": type, field: piece} if isinstance(piece, str) else piece for piece in pieces]
