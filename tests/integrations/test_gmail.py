"""Requests and canned replies are checked against the discovery document in google-api-python-client."""

import base64
import email
import email.policy
import hashlib
import json
import re
import threading
import webbrowser
from importlib.resources import files
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener

import keyring.backends.fail
import keyring.core
import pytest

from kaji_nb import KajiError
from kaji_nb.cli import main
from kaji_nb.integrations import google_account
from kaji_nb.integrations.gmail import ACCOUNT, API, gmail
from tests.integrations.web import DROP, run

ORIGIN = API.origin
DISCOVERY = json.loads((files("googleapiclient") / "discovery_cache/documents/gmail.v1.json").read_bytes())
SCOPES = [f"https://www.googleapis.com/auth/gmail.{name}" for name in ("readonly", "send")]
ACCESS = {"access_token": "fake-access-token-1", "expires_in": 3599, "token_type": "Bearer"}
GRANT = {
    "client_id": "client",
    "client_secret": "fake-client-secret-2",
    "refresh_token": "fake-refresh-token-3",
}


def conform(value, schema):
    schema = DISCOVERY["schemas"][schema["$ref"]] if "$ref" in schema else schema
    assert type(value) is {"object": dict, "array": list, "string": str, "integer": int}[schema["type"]]
    for name, item in value.items() if isinstance(value, dict) else ():
        conform(item, schema["properties"][name])
    for item in value if isinstance(value, list) else ():
        conform(item, schema["items"])


def answer(web, name, reply, **arguments):
    """The result of a call whose request and reply both fit the document."""
    web.reply(reply)
    done = run(gmail.tools[name], **arguments)
    assert done.status == "succeeded", done.error
    seen = web.seen[-1]
    method = DISCOVERY["resources"]["users"]["resources"]["messages"]["methods"][name.partition("_")[0]]
    assert (ORIGIN + "/", seen.method) == (DISCOVERY["rootUrl"], method["httpMethod"])
    assert re.fullmatch(method["path"].format(userId="me", id=r"\w+"), seen.path[1:])
    assert all(method["parameters"][parameter]["location"] == "query" for parameter in seen.query)
    assert set(SCOPES) & set(method["scopes"])
    if "request" in method:
        conform(json.loads(seen.body), method["request"])
    conform(reply, method["response"])
    return done.result


def part(kind, data, charset="utf-8", **more):
    body = {"data": base64.urlsafe_b64encode(data).decode().rstrip("="), "size": len(data)}
    headers = [{"name": "Content-Type", "value": f"{kind}; charset={charset}"}]
    return {"mimeType": kind, "headers": headers, "body": body, **more}


@pytest.fixture
def connected(web, vault):
    vault.set_password("kaji-nb", "gmail:user", json.dumps({**GRANT, "state": "active", "version": 1}))
    return web


@pytest.fixture
def mailbox(connected):
    connected.reply(ACCESS)
    return connected


@pytest.fixture
def browser(web, monkeypatch):
    """Plays a user who sends `outcome` back from the consent page."""

    class Browser:
        outcome, asked = {"code": "the-code"}, None

        def open(self, url, **_):
            self.asked = dict(parse_qsl(urlsplit(url).query))
            back = f"{self.asked['redirect_uri']}?{urlencode({'state': self.asked['state'], **self.outcome})}"
            threading.Thread(target=lambda: build_opener(ProxyHandler({})).open(back).close()).start()

    monkeypatch.setattr(webbrowser, "get", lambda *_, browser=Browser(): browser)  # noqa: B008
    monkeypatch.setenv("OAUTHLIB_INSECURE_TRANSPORT", "1")
    monkeypatch.setenv("GOOGLE_CLIENT_ID", GRANT["client_id"])
    monkeypatch.setenv("GOOGLE_CLIENT_SECRET", GRANT["client_secret"])
    return webbrowser.get()


def test_listing_pages_and_may_be_empty_and_one_access_token_serves_both(mailbox):
    reply = {"messages": [{"id": "a", "threadId": "t"}], "nextPageToken": "n", "resultSizeEstimate": 9}
    assert answer(mailbox, "list_messages", reply, query="is:unread", page_token="p") == {
        "messages": [{"id": "a", "thread_id": "t"}],
        "next_page_token": "n",
        "result_size_estimate": 9,
    }
    assert answer(mailbox, "list_messages", {"resultSizeEstimate": 0})["messages"] == []
    refresh, first, second = mailbox.seen
    assert (refresh.path, refresh.form) == ("/token", {**GRANT, "grant_type": "refresh_token"})
    assert first.query == {"q": "is:unread", "maxResults": "10", "pageToken": "p"}
    assert second.headers["authorization"] == "Bearer fake-access-token-1"


HTML = part("text/html", b"<style>p{}</style><p>Tea &amp; cake</p><div>at <b>4</b></div>")


@pytest.mark.parametrize(
    ("parts", "body", "is_cut"),
    [
        (
            [part("text/plain", b"x", filename="a.txt"), {"parts": [HTML, part("text/plain", b"a\r\nb")]}],
            "a\nb",
            False,
        ),
        ([part("text/plain", b" "), HTML], "Tea & cake\nat 4", False),
        ([part("text/plain", "café".encode("latin-1"), "iso-8859-1")], "café", False),
        ([part("text/plain", "café".encode(), "iso-8859-1")], "café", False),
        ([part("text/plain", "会議".encode("iso-2022-jp"), "iso-2022-jp")], "会議", False),
        ([part("text/plain", b"\xff", "no-such-charset")], "\ufffd", False),
        ([part("text/plain", "€".encode() * 20_000)], "€" * 16_384, True),
        ([{"mimeType": "text/plain", "body": {"attachmentId": "x"}}], "", True),
    ],
    ids=["nested", "html", "latin-1", "mislabelled", "japanese", "unknown", "long", "elsewhere"],
)
def test_a_message_is_read_as_text(mailbox, parts, body, is_cut):
    headers = [{"name": "SUBJECT", "value": "Hi"}, {"name": "Received", "value": "by x"}]
    payload = {"mimeType": "multipart/mixed", "headers": headers, "parts": parts}
    reply = {"id": "a1", "threadId": "t", "snippet": "It&#39;s", "payload": payload}
    assert answer(mailbox, "get_message", reply, message_id="a1") == {
        "id": "a1",
        "thread_id": "t",
        "snippet": "It's",
        "headers": {"subject": "Hi"},
        "body": body,
        "body_truncated": is_cut,
    }


@pytest.mark.parametrize("subject", ["", "Résumé 🦉 " * 30 + "end", "=?utf-8?q?a=0D=0ABcc:_x@example.com?="])
def test_what_is_sent_is_what_was_approved(mailbox, subject):
    fields = {
        "to": "a@example.com,b@example.com",
        "cc": "c@example.com",
        "subject": subject,
        "body": "Hé\n.\nBye",
    }
    assert answer(mailbox, "send_message", {"id": "a", "threadId": "t"}, **fields) == {
        "id": "a",
        "thread_id": "t",
    }
    raw = base64.urlsafe_b64decode(json.loads(mailbox.seen[-1].body)["raw"])
    mail = email.message_from_bytes(raw, policy=email.policy.default)
    assert (mail["To"], mail["Cc"], mail["Bcc"]) == ("a@example.com, b@example.com", "c@example.com", None)
    assert (mail["Subject"], mail.get_content()) == (subject, "Hé\r\n.\r\nBye")
    assert b"\n" not in raw.replace(b"\r\n", b"")


@pytest.mark.parametrize(
    "change",
    [
        {"to": "a@example.com\r\nBcc: x@example.com"},
        {"to": '"a@example.com" <x@example.com>'},
        {"to": ""},
        {"cc": "nobody"},
        {"subject": "Hi\n"},
    ],
)
def test_a_header_cannot_be_smuggled_in(web, change):
    with pytest.raises(KajiError, match="arguments failed"):
        run(gmail.tools["send_message"], **{"to": "a@example.com", "subject": "Hi", "body": "", **change})


def test_a_lost_send_is_unknown_but_a_lost_refresh_sent_nothing(connected):
    for replies, status in (([DROP], "failed"), ([ACCESS, DROP], "unknown")):
        for reply in replies:
            connected.reply(reply)
        assert run(gmail.tools["send_message"], to="a@example.com", subject="", body="").status == status
    assert len(connected.seen) == 3


def test_a_token_is_renewed_before_it_expires_and_after_a_401(connected):
    for reply in (
        ({**ACCESS, "expires_in": 59},),
        ({},),
        (ACCESS,),
        ({}, 401),
        ({"error": "invalid_grant"}, 400),
    ):
        connected.reply(*reply)
    errors = [run(gmail.tools["list_messages"]).error for _ in range(3)]
    assert [error and error.code for error in errors] == [None, *["INTEGRATION_AUTH_REQUIRED"] * 2]
    assert "(invalid_grant). Run `kaji-nb connect gmail`" in errors[2].message


def test_one_principal_cannot_use_the_grant_of_another(connected):
    assert "connect gmail --principal other" in run(gmail.tools["list_messages"], "other").error.message
    assert not connected.seen


def test_connecting_uses_pkce_and_stores_a_grant_that_works(web, browser, capsys):
    web.reply({**ACCESS, "refresh_token": GRANT["refresh_token"], "scope": " ".join(reversed(SCOPES))})
    assert main(["connect", "gmail"]) == 0
    digest = hashlib.sha256(web.seen[0].form["code_verifier"].encode()).digest()
    assert browser.asked["code_challenge"] == base64.urlsafe_b64encode(digest).decode().rstrip("=")
    assert (browser.asked["scope"].split(), browser.asked["access_type"]) == (SCOPES, "offline")
    assert browser.asked["redirect_uri"].startswith("http://127.0.0.1:")
    assert "fake-" not in capsys.readouterr().out
    web.reply(ACCESS)
    assert answer(web, "list_messages", {}) == {"messages": []}
    assert web.seen[1].form.items() >= GRANT.items()


@pytest.mark.parametrize(
    ("outcome", "reply", "cause"),
    [
        ({"error": "access_denied"}, {}, "access_denied"),
        ({"code": "c", "state": "forged"}, {}, "mismatching_state"),
        ({"code": "c"}, {**ACCESS, "refresh_token": "r", "scope": SCOPES[0]}, "tick all boxes"),
        ({"code": "c"}, ACCESS, "no lasting grant"),
    ],
)
def test_a_failed_consent_stores_nothing(web, browser, vault, capsys, outcome, reply, cause):
    browser.outcome = outcome
    web.reply(reply)
    assert (main(["connect", "gmail"]), vault.passwords) == (1, {})
    assert cause in capsys.readouterr().err


def test_connecting_says_what_it_lacks_before_it_asks(browser, monkeypatch, capsys):
    monkeypatch.setattr(google_account, "CONSENT_TIMEOUT", 0.01)
    assert main(["connect", "gmail", "--no-browser"]) == 1
    monkeypatch.setattr(keyring.core, "_keyring_backend", keyring.backends.fail.Keyring())
    assert main(["connect", "gmail"]) == 1
    monkeypatch.delenv("GOOGLE_CLIENT_ID")
    assert main(["connect", "gmail"]) == 1
    out, err = capsys.readouterr()
    assert re.search("Timed out.*\n.*keyring cannot be used.*\n.*GOOGLE_CLIENT_ID", err)
    assert out.count("/consent?") == 1 and browser.asked is None


@pytest.mark.parametrize("reply", [(b"",), ({"error": "invalid_token"}, 400)])
def test_disconnecting_revokes_and_deletes(connected, vault, reply):
    connected.reply(*reply)
    assert (main(["disconnect", "gmail"]), vault.passwords) == (0, {})
    assert (connected.seen[0].path, connected.seen[0].form) == ("/revoke", {"token": GRANT["refresh_token"]})
    assert ACCOUNT.disconnect("user", force_local=False) == "No account is connected."


def test_a_grant_that_could_not_be_revoked_is_kept_but_never_used(mailbox, vault):
    answer(mailbox, "list_messages", {})
    mailbox.reply({}, 503)
    assert main(["disconnect", "gmail"]) == 1
    assert vault.passwords and run(gmail.tools["list_messages"]).error.code == "INTEGRATION_AUTH_REQUIRED"
    assert (main(["disconnect", "gmail", "--force-local"]), vault.passwords, len(mailbox.seen)) == (0, {}, 3)
