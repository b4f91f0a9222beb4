"""What holds for every connection: proxies, certificates, the cap, and silence."""

import gzip
import itertools
import logging
import os
import socket
import ssl
import sys
import time

import anyio
import httpx2
import pytest
import trustme

from kaji_nb.core.http import MAX_MESSAGE_BYTES, new_client
from kaji_nb.providers.client import transport
from tests.integrations.web import Web
from tests.support.vendor import Raw, sse
from tests.support.vendor_agents import CHAT, MESSAGES, Adder, chunk


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in [
        name for name in os.environ if name.upper().endswith(("_PROXY", "_CA_BUNDLE", "SSL_CERT_FILE"))
    ]:
        monkeypatch.delenv(name)


@pytest.fixture
def secure(vendor, monkeypatch, tmp_path):
    """The vendor behind TLS, and the certificate of the company that signed for it."""
    company, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    company.issue_cert("127.0.0.1").configure_cert(context)
    vendor._server.socket = context.wrap_socket(vendor._server.socket, server_side=True)
    monkeypatch.setenv("OPENAI_BASE_URL", vendor.url.replace("http:", "https:") + "/v1")
    company.cert_pem.write_to_path(tmp_path / "company.pem")
    vendor.answer("ok")
    return str(tmp_path / "company.pem")


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_companys_certificate_is_trusted_once_it_is_named(secure, monkeypatch, variable):
    assert "set SSL_CERT_FILE" in str(Adder(CHAT, retries=0).fails())
    monkeypatch.setenv(variable, secure)
    assert Adder(CHAT).run("hi").text == "ok"


@pytest.mark.parametrize(
    ("scheme", "said"),
    [("socks5", "%pip install socksio"), ("socks", "%pip install socksio"), ("socks4", "must begin")],
)
def test_a_socks_proxy_is_named_or_gone_round(secure, monkeypatch, scheme, said):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("SSL_CERT_FILE", secure)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.getsockname()[1]}")
        error = str(Adder(CHAT).fails())
        assert "ALL_PROXY" in error and said in error
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert Adder(CHAT).run("hi").text == "ok"


def test_our_requests_are_not_logged_and_the_users_are(vendor, caplog):
    caplog.set_level(logging.INFO)
    for spec in (CHAT, MESSAGES):
        vendor.answer("ok")
        Adder(spec).run("hi")
    assert not caplog.text
    httpx2.get(vendor.url, trust_env=False)
    assert "HTTP Request: GET" in caplog.text


def test_a_file_that_hides_the_sdk_is_named_and_not_run(vendor, monkeypatch, tmp_path):
    (tmp_path / "openai.py").write_text("raise SystemExit('mine ran')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "openai", raising=False)
    monkeypatch.setattr(transport, "_modules", {})
    assert f"{tmp_path / 'openai.py'} hides the package openai. Rename it" in str(Adder(CHAT).fails())


def slowly(pieces):
    """A server's pace is what these tests are about."""
    for piece in pieces:
        yield piece + b":" + b" " * 2**16 + b"\n\n"  # Past the server's buffer.
        time.sleep(0.05)


@pytest.mark.parametrize("ping", [b": keep-alive\n\n", b'event: ping\ndata: {"type": "ping"}\n\n', b"\n"])
def test_pings_are_no_progress(vendor, ping):
    vendor._queue.append(Raw(slowly(itertools.repeat(ping, 400))))
    assert "went silent" in str(Adder(CHAT, read_timeout=0.3, retries=0).fails())


def test_an_answer_may_take_longer_than_the_timeout(vendor):
    events = [*[chunk(content="a")] * 30, chunk("stop")]
    vendor._queue.append(Raw(slowly(map(sse, events))))
    assert Adder(CHAT, read_timeout=1, retries=0).run("hi").text == "a" * 30


def test_an_endless_error_is_refused_while_it_is_read(vendor):
    vendor._queue.append(Raw(itertools.repeat(b"x" * 2**20), 500))
    assert "over the limit of 32 MB" in str(Adder(CHAT).fails())


def test_the_cap_counts_what_a_reply_unpacks_to():
    async def get(url):
        async with new_client(url) as client:
            await client.get(url)

    with Web() as web, pytest.raises(httpx2.StreamError, match="32 MB"):
        web.reply(gzip.compress(bytes(MAX_MESSAGE_BYTES + 1), 1), headers={"Content-Encoding": "gzip"})
        anyio.run(get, web.url)
