import socket

import pytest

from kaji_nb import Agent, KajiError
from kaji_nb.providers.a2a.card import _reachable
from tests.support.a2a import start_remote

TOKEN = "tok-3f9a1c7e55d2"


@pytest.fixture(scope="module")
def running_other():
    with start_remote() as other:
        yield other


@pytest.fixture
def other(running_other):
    running_other.reset()
    return running_other


def hello(spec, **settings):
    return Agent(spec, **settings).run("Hi").text == "You said: Hi"


@pytest.mark.parametrize("tail", ["", "/", "/rpc", "/.well-known/agent-card.json"])
def test_any_url_of_the_agent_will_do(remote, tail):
    assert hello(remote.spec + tail)
    assert (remote.methods, remote.seen[-1].headers["a2a-version"]) == (["SendStreamingMessage"], "1.0")


def test_a_bare_host_an_old_card_path_and_no_card_at_all(remote):
    assert hello(remote.spec.replace("http://", ""))
    card, remote.card = remote.card, None
    assert hello(f"{remote.spec}/rpc")
    remote.intercept = lambda seen: seen.path == "/.well-known/agent.json" and (200, card)
    assert hello(remote.spec)


def test_the_newest_usable_interface_is_chosen_and_its_tenant_sent(remote):
    offers = [
        remote.interface(binding="GRPC"),
        remote.interface(version="0.3"),
        remote.interface() | {"tenant": "eu"},
    ]
    remote.card["supportedInterfaces"] = offers
    assert hello(remote.spec)
    assert (remote.methods, remote.seen[-1].body["params"]["tenant"]) == (["SendStreamingMessage"], "eu")
    remote.card["supportedInterfaces"] = offers[:1]
    with pytest.raises(KajiError, match=r"no interface that we speak: GRPC 1\.0"):
        hello(remote.spec)


@pytest.mark.parametrize("code", [-32009, -32601])
def test_an_agent_that_refuses_1_0_is_asked_in_0_3(remote, code):
    remote.intercept = lambda seen: seen.method == "SendStreamingMessage" and (200, {"error": {"code": code}})
    assert hello(remote.spec)
    assert remote.methods == ["SendStreamingMessage", "message/stream"]


def test_an_agent_that_refuses_to_stream_is_polled(remote):
    remote.sdk_card.capabilities.streaming = False
    assert hello(remote.spec)
    assert remote.methods[:2] == ["SendStreamingMessage", "SendMessage"]


def test_the_token_is_sent_and_never_stored(remote, monkeypatch):
    monkeypatch.setenv("A2A_TOKEN", TOKEN)
    remote.script = lambda job: job.status("completed", f"Your token is {TOKEN}")
    turn = Agent(remote.spec).run("Hi")
    assert {seen.headers["authorization"] for seen in remote.seen} == {f"Bearer {TOKEN}"}
    assert TOKEN not in str([event.to_json() for event in turn.events])


def test_a_missing_and_a_wrong_token_are_told_apart(remote):
    remote.card["securitySchemes"] = {"k": {"type": "apiKey", "in": "header", "name": "X-Key"}}
    remote.intercept = lambda seen: seen.method and (401, {"error": "unauthorized"})
    with pytest.raises(KajiError, match=r"wants credentials.*header X-Key.*A2A_TOKEN") as caught:
        hello(remote.spec)
    assert caught.value.code == "PROVIDER_AUTH_ERROR"
    with pytest.raises(KajiError, match="refused the credentials"):
        hello(remote.spec, headers={"X-Key": TOKEN})


def test_another_origin_needs_consent_and_gets_no_credentials(remote, other, user, monkeypatch):
    monkeypatch.setenv("A2A_TOKEN", TOKEN)
    remote.card["supportedInterfaces"], user.agrees = [other.interface()], False
    with pytest.raises(KajiError, match="Nothing was sent"):
        hello(remote.spec)
    assert other.seen == []
    user.agrees = True
    assert hello(remote.spec, headers={"X-Key": TOKEN})
    assert hello(remote.spec)
    assert len(user.asked) == 2
    assert TOKEN not in str(other.seen)


@pytest.mark.parametrize("path", ["/.well-known/agent-card.json", "/rpc"])
def test_a_redirect_is_followed_only_within_the_origin(remote, other, path):
    remote.intercept = lambda seen: seen.path == path and (307, "", {"location": other.url + path})
    with pytest.raises(KajiError, match="redirects elsewhere"):
        hello(remote.spec, headers={"Authorization": f"Bearer {TOKEN}"})
    assert other.seen == []
    remote.card["supportedInterfaces"] = [remote.interface("/old")]
    remote.intercept = lambda seen: seen.path == "/old" and (307, "", {"location": "/rpc"})
    assert hello(remote.spec)


def test_a_url_in_a_reply_is_not_fetched(remote, other, tmp_path):
    link = {"url": f"{other.url}/plot.png", "filename": "plot.png", "mediaType": "image/png"}
    remote.script = lambda job: job.status("completed", link)
    (file,) = Agent(remote.spec).run("Plot").artifacts[0].files
    with pytest.raises(KajiError, match="only a link"):
        file.save(tmp_path)
    assert (file.url, other.seen) == (link["url"], [])


@pytest.mark.parametrize(
    ("offered", "named", "used"),
    [
        ("http://localhost:8000/a", "https://agent.example", "https://agent.example/a"),
        ("http://localhost:8000/a", "http://127.0.0.1:8000", "http://127.0.0.1:8000/a"),
        ("http://0.0.0.0:80/a", "http://localhost:9000", "http://localhost:9000/a"),
        ("http://agent.example/a", "https://agent.example", "https://agent.example/a"),
        ("/a", "https://agent.example/b", "https://agent.example/a"),
        ("https://other.example/a", "https://agent.example", "https://other.example/a"),
        ("file:///a", "https://agent.example", None),
    ],
)
def test_an_inner_address_on_a_card_stands_for_the_named_one(offered, named, used):
    assert _reachable(offered, named) == used


@pytest.mark.parametrize(
    "url", ["ftp://agent.example", "http://", "http://a:b", "http://me:hunter2-secret@a.example"]
)
def test_a_bad_url_is_refused_at_once(url):
    with pytest.raises(KajiError) as caught:
        Agent(f"a2a:{url}")
    assert caught.value.code == "PROVIDER_CONFIG_ERROR"
    assert "hunter2" not in str(caught.value)


def test_an_agent_that_is_down():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(KajiError, match=r"Cannot reach 127\.0\.0\.1"):
            hello(f"a2a:http://127.0.0.1:{unused.getsockname()[1]}")
