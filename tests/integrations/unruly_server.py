"""An MCP server over stdio that serves one request at a time, and misbehaves on demand."""

import json
import os
import sys
import time

LISTS = {
    "type": "object",
    "properties": {"rows": {"anyOf": [{"type": "array", "items": {"type": ["array", "null"]}}]}},
}
ODD_NAMES = ["$filter", "filter", "filter[id]", "StartTime<", "StartTime>", "größe", "x" * 70]
ODD = {
    "type": "object",
    "properties": {name: {"type": "integer"} for name in ODD_NAMES},
    "required": ODD_NAMES,
}
TOOLS = [
    {"name": "odd", "inputSchema": ODD, "annotations": {"destructiveHint": False}},
    {"name": "lists", "inputSchema": LISTS, "annotations": {"readOnlyHint": False}},
    *(
        {"name": name, "inputSchema": {"type": "object"}}
        for name in ("give", "chatter", "flood", "hang", "log")
    ),
]


def call(name, arguments):
    match name:
        case "give":
            return arguments["result"]
        case "chatter":
            sys.stdout.write("working...")
        case "flood":
            while True:
                sys.stdout.write("x" * 2**20)
        case "hang":
            open(arguments["log"], "w").close()  # noqa: PTH123
            time.sleep(120)
        case "log":
            sys.stderr.write("a line of the log\n" * 1_000_000)
    return {"content": [{"type": "text", "text": json.dumps({"pid": os.getpid(), **arguments})}]}


def answer(method, params):
    if method == "initialize":
        about = {
            "serverInfo": {"name": "unruly", "version": "1"},
            "instructions": "Call login first." + "!" * 5000,
        }
        return {
            "result": {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, **about}
        }
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call":
        return {"result": call(params["name"], params.get("arguments", {}))}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
