"""A real MCP server on the official SDK: `python mcp_server.py [http PORT_FILE] [circle]`."""

import base64
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import anyio
import mcp_types as types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
LONG = "long_" * 24
NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
DRAFT_7 = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {"point": {"type": "array", "items": [{"type": "number"}, {"type": "string"}]}},
    "anyOf": [{"properties": {"n": {"type": "number", "minimum": 0, "exclusiveMinimum": True}}}],
}


def declare(name, schema=None, **hints):
    annotations = types.ToolAnnotations(**hints) if hints else None
    return types.Tool(name=name, input_schema=schema or {"type": "object"}, annotations=annotations)


TOOLS = [
    declare("add", NUMBERS, read_only_hint=True),
    declare("wipe", destructive_hint=True),
    declare("older", DRAFT_7),
    declare("broken", {"type": "object", "properties": {"x": {"type": "no such type"}}}),
    *map(declare, ["a.b", "a_b", "a/b", LONG + "1", LONG + "2"]),
    *map(declare, ["about", "mixed", "large", "structured", "fail", "refuse", "die", "wait", "block"]),
]


def text(value):
    return types.TextContent(type="text", text=str(value))


def image(data):
    return types.ImageContent(type="image", data=data, mime_type="image/jpeg")


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    following = "4" if "circle" in sys.argv else str(start + 4) if start + 4 < len(TOOLS) else None
    return types.ListToolsResult(tools=TOOLS[start : start + 4], next_cursor=following)


async def call_tool(context, params):
    arguments = params.arguments or {}
    content = [text(params.name)]
    match params.name:
        case "add":
            content = [text(arguments["a"] + arguments["b"])]
        case "about":
            content = [text(json.dumps({"pid": os.getpid(), "env": dict(os.environ), "argv": sys.argv[1:]}))]
        case "mixed":
            note = types.TextResourceContents(uri="note://1", text="A note")
            content = [
                text("A chart"),
                image(PNG),
                image("bm90IGFuIGltYWdl"),
                types.AudioContent(type="audio", data="AAAA", mime_type="audio/wav"),
                types.EmbeddedResource(type="resource", resource=note),
                types.ResourceLink(type="resource_link", name="more", uri="note://2"),
            ]
        case "large":
            content = [image(base64.b64encode(base64.b64decode(PNG) + bytes(2**21)).decode())]
        case "structured":
            return types.CallToolResult(content=[], structured_content={"rows": 3})
        case "fail":
            return types.CallToolResult(content=[text("No such table")], is_error=True)
        case "refuse":
            raise MCPError(types.INVALID_PARAMS, "Bad table name")
        case "die":
            with Path(arguments["log"]).open("a") as log:
                log.write("ran\n")
            print("Out of memory", file=sys.stderr, flush=True)
            os._exit(3)
        case "wait":
            await context.session.report_progress(1, 2, "Halfway")
            try:
                await anyio.sleep_forever()
            finally:
                Path(arguments["log"]).write_text("cancelled")
        case "block":  # It has a child, reads no input, and ignores SIGTERM.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
            Path(arguments["log"]).write_text(f"{os.getpid()} {child.pid}")
            time.sleep(120)
    return types.CallToolResult(content=content)


server = Server("example", on_list_tools=list_tools, on_call_tool=call_tool)


async def over_stdio():
    print("A banner that is not JSON", flush=True)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def over_http(port_file):
    """/mcp, /old (from before 2026, with sessions) and /sse. All demand the bearer TOKEN."""
    import uvicorn
    from mcp.server.sse import SseServerTransport
    from starlette.responses import Response

    streamable, sse = server.streamable_http_app(), SseServerTransport("/messages")

    async def app(scope, receive, send):
        headers, path = dict(scope.get("headers", ())), scope.get("path")
        if path and headers.get(b"authorization", b"").decode() != f"Bearer {os.environ['TOKEN']}":
            await Response(status_code=401)(scope, receive, send)
        elif headers.get(b"mcp-name") == b"wipe":
            await Response(status_code=403)(scope, receive, send)
        elif path == "/sse":
            async with sse.connect_sse(scope, receive, send) as streams:
                await server.run(*streams, server.create_initialization_options())
        elif path == "/messages":
            await sse.handle_post_message(scope, receive, send)
        elif path == "/old" and headers.get(b"mcp-method") == b"server/discover":
            await Response(status_code=400)(scope, receive, send)
        else:
            await streamable({**scope, "path": "/mcp"} if path == "/old" else scope, receive, send)

    port = int(port_file.read_text()) if port_file.exists() else 0
    listener = socket.create_server(("127.0.0.1", port))
    port_file.write_text(str(listener.getsockname()[1]))
    print("Listening", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


if __name__ == "__main__":
    if sys.argv[1:2] == ["http"]:
        over_http(Path(sys.argv[2]))
    else:
        anyio.run(over_stdio)
