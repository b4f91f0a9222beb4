"""A hub on loopback, and a user who watches the download."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

PAGE = 3


class FakeHub(ThreadingHTTPServer):
    """Like the real one, it lists in pages and redirects downloads."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.requests = []
        self.downloads = []
        """File and offset."""
        self.cut_after = None
        self.stalls = False
        """Whether a cut download hangs until `release` is set, rather than breaks."""
        self.release = threading.Event()
        self.honours_ranges = True
        self.corrupts = False
        self.refusal = None
        """A status and headers."""

    def handle_error(self, request, client_address):
        """Cancelled clients hang up."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        if refusal := self.server.refusal:
            self._send(refusal[0], b"", **refusal[1])
            return
        url = urlsplit(self.path)
        match unquote(url.path).split("/")[1:]:
            case ["api", "models", owner, name, "tree", "main"] if (
                f"{owner}/{name}" in self.server.repositories
            ):
                self._list(self.server.repositories[f"{owner}/{name}"], url)
            case [owner, name, "resolve", "main", *_]:
                self._send(302, b"", Location=f"/storage{self.path}")
            case ["storage", owner, name, "resolve", "main", *path]:
                self._download(self.server.repositories[f"{owner}/{name}"], "/".join(path))
            case _:
                self._send(401, b"")

    def _list(self, files, url):
        entries = [{"type": "directory", "path": "docs", "size": 0}] + [
            {
                "type": "file",
                "path": path,
                "size": len(data),
                "lfs": {"oid": hashlib.sha256(data).hexdigest()},
            }
            for path, data in files.items()
        ]
        end = int(parse_qs(url.query).get("cursor", [0])[0]) + PAGE
        link = (
            {"Link": f'<{self.server.url}{url.path}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        )
        self._send(200, json.dumps(entries[end - PAGE : end]).encode(), **link)

    def _download(self, files, path):
        hub = self.server
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.honours_ranges else 0
        hub.downloads.append((path, offset))
        body = (files[path][::-1] if hub.corrupts else files[path])[offset:]
        cut = hub.cut_after
        self._send(206 if offset else 200, body, cut)
        if cut is not None and hub.stalls:
            hub.release.wait()
            self.wfile.write(body[cut:])

    def _send(self, status, body, cut=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:cut])

    def log_message(self, *args):
        pass


class User:
    def __init__(self):
        self.agrees = True
        self.questions = []
        self.reports = []
        self.on_progress = lambda label: None

    async def confirm(self, question, unattended):
        self.questions.append(question)
        return self.agrees

    def progress(self, label, done, total):
        self.reports.append((label, done, total))
        self.on_progress(label)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def user():
    return User()


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("KAJI_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def hub(cache_dir, monkeypatch):
    with FakeHub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.delenv("HF_TOKEN_PATH", raising=False)
        monkeypatch.setenv("HF_HOME", str(cache_dir.with_name("hf")))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        hub.release.set()
        hub.shutdown()


@pytest.fixture
def dead_proxy(monkeypatch):
    """Proxy variables that lead to a port which is ours, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{reserved.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        yield
