"""A loopback stand-in for a web service, and a keyring in memory."""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit
from uuid import uuid4

from keyring.backend import KeyringBackend

import kaji_nb

DROP, STALL = "drop the connection", "send half a reply, and wait"


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


class Web(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen, self.replies = [], deque()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def reply(self, body, status=200, headers=None):
        self.replies.append((body, status, headers or {}))

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, headers = urlsplit(self.path), {name.lower(): value for name, value in self.headers.items()}
        sent = self.rfile.read(int(headers.get("content-length", 0)))
        self.server.seen.append(Seen(self.command, url.path, dict(parse_qsl(url.query)), headers, sent))
        body, status, headers = self.server.replies.popleft()
        if body == DROP:
            return
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(data[:1] if body == STALL else data)
            if body == STALL:
                self.rfile.read()

    do_POST = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


class MemoryKeyring(KeyringBackend):
    priority = 0

    def __init__(self):
        self.passwords = {}

    def get_password(self, service, username):
        return self.passwords.get((service, username))

    def set_password(self, service, username, password):
        self.passwords[service, username] = password

    def delete_password(self, service, username):
        del self.passwords[service, username]


def run(tool, principal="user", **arguments):
    """One approved call, through the pipeline."""
    return kaji_nb.execute(tool, arguments, principal=principal, key=uuid4().hex, approve=lambda _: True)
