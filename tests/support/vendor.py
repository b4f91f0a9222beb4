"""A loopback server that speaks all three wire formats, and refuses what their vendors refuse."""

import itertools
import json
import select
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.vendor_formats import Chat, Refusal, Responses, require
from tests.support.vendor_messages import Messages
from tests.support.vendor_script import USAGE, Answer, Call, Cut, Gate, Overload, Thinking

__all__ = ["Call", "Cut", "Gate", "Overload", "Thinking", "Vendor", "sse"]

FORMATS = {"/chat/completions": Chat, "/responses": Responses, "/v1/messages": Messages}


def sse(event):
    if isinstance(event, bytes):
        return event
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


@dataclass
class Raw:
    pieces: tuple
    status: int = 200
    headers: dict | None = None


class Vendor:
    """Queue responses with `answer`, `fail` and `raw`. A refused request uses none of them up."""

    key = "fake-canary-key-42"
    """Any other key gets a 401 that echoes it. A request without a key is let in."""

    def __init__(self):
        self.requests = []
        self.headers = []
        self.paths = []
        self.refusals = []
        self.rules = []
        """Functions of a request's body, each returning None or the message of a 400."""
        self.connections = set()
        """The sockets that are open now."""
        self.connection_count = 0
        self._queue = deque()
        self._gates = []
        self._ids = itertools.count(1)

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.request_queue_size = 128
        self._server.server_bind()
        self._server.server_activate()
        self._server.vendor = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": self.key,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": self.key,
        }
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._thread.join()

    def answer(self, *parts, stop=None, usage=USAGE):
        """Queue one response. A part is a text delta, `Thinking`, `Call`, `Gate`, `Cut` or `Overload`."""
        parts = [
            replace(part, id=f"call_{next(self._ids)}")
            if isinstance(part, Call) and part.id is None
            else part
            for part in parts
        ]
        self._queue.append(Answer(tuple(parts), stop, usage))

    def fail(self, status, message, headers=None):
        self._queue.append(_error(status, message, headers))

    def raw(self, *pieces, status=200, headers=None):
        """Queue exactly these bytes, events (dicts) and gates."""
        self._queue.append(Raw(pieces, status, headers))

    def reset(self):
        for gate in self._gates:
            gate.open()
        for record in (self.requests, self.headers, self.paths, self.refusals, self.rules, self._queue):
            record.clear()

    def _respond(self, path, headers, body):
        self.headers.append({name.lower(): value for name, value in headers.items()})
        self.paths.append(path)
        self.requests.append(body)
        key = headers.get("Authorization", "").removeprefix("Bearer ") or headers.get("api-key")
        if key and key != self.key:
            return _error(401, f"Incorrect API key provided: {key}")
        wire = next((wire for end, wire in FORMATS.items() if path.partition("?")[0].endswith(end)), None)
        if wire is None:
            return _error(404, "Not Found")
        if refusal := self._refusal(wire, body):
            self.refusals.append(refusal)
            return _error(400, refusal)
        if not self._queue:
            return _error(400, "The test queued no response for this request")
        queued = self._queue.popleft()
        if isinstance(queued, Raw):
            return queued
        if not body.get("stream"):
            return Raw((json.dumps(wire(body).whole(queued)).encode(),), 200, _JSON)
        events = wire(body).stream(queued)
        return Raw(wire.overload if isinstance(event, Overload) else event for event in events)

    def _refusal(self, wire, body):
        try:
            json.dumps(body, ensure_ascii=False).encode()
            require("tools" in body or "tool_choice" not in body, "tool_choice is only allowed with tools")
            wire(body).check()
        except (Refusal, KeyError, TypeError, UnicodeError) as error:
            return str(error) if isinstance(error, Refusal) else f"Malformed request: {error!r}"
        return next(filter(None, (rule(body) for rule in self.rules)), None)


_JSON = {"Content-Type": "application/json"}


def _error(status, message, headers=None):
    body = {"type": "error", "error": {"type": "error", "message": message}}
    return Raw((json.dumps(body).encode(),), status, _JSON | (headers or {}))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16

    def handle(self):
        vendor = self.server.vendor
        vendor.connections.add(self.connection)
        vendor.connection_count += 1
        with suppress(OSError):
            super().handle()

    def finish(self):
        with suppress(OSError):
            super().finish()
        self.server.vendor.connections.discard(self.connection)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = self.server.vendor._respond(self.path, self.headers, body)
        self.send_response(response.status)
        headers = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        for name, value in (headers | (response.headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        for piece in response.pieces:
            if isinstance(piece, Cut) and piece.clean:
                break
            if isinstance(piece, Cut) or (isinstance(piece, Gate) and not self._wait_at(piece)):
                self.close_connection = True
                return
            if not isinstance(piece, Gate) and (data := sse(piece)):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _wait_at(self, gate):
        self.server.vendor._gates.append(gate)
        self.wfile.flush()
        gate.reached.set()
        while not gate.opened.wait(0.005):
            if select.select([self.connection], [], [], 0)[0]:
                gate.disconnected.set()
                return False
        return True

    def log_message(self, *_):
        pass
