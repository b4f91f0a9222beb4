"""The transport rules, through the GitHub pack."""

import pytest

from kaji_nb.integrations import github, service
from tests.integrations.web import DROP, STALL, Web, run

LIMITED = {"message": "API rate limit exceeded"}


def read():
    return run(github.github().tools["list_issues"], repository="acme/data")


def mutate():
    return run(github.github().tools["add_comment"], repository="acme/data", issue_number=1, body="Hi")


@pytest.mark.parametrize(
    ("reply", "code", "retryable"),
    [
        ((DROP,), "API_ERROR", True),
        ((STALL,), "API_ERROR", True),
        ((b"<html>", 502), "API_ERROR", True),
        ((b"<html>",), "API_ERROR", True),
        (({"unexpected": 1},), "API_ERROR", True),
        ((b"[" * 100_000,), "API_ERROR", True),
        ((b" " * (2**20 + 1),), "RESPONSE_LIMIT", False),
        (({}, 307, {"Location": "/elsewhere"}), "REDIRECT_REJECTED", False),
    ],
)
def test_a_lost_result_fails_a_read_but_leaves_a_mutation_unknown(web, monkeypatch, reply, code, retryable):
    if reply == (STALL,):
        monkeypatch.setattr(service, "TIMEOUT", 0.5)
    for act, expected in ((read, ("failed", retryable)), (mutate, ("unknown", False))):
        web.reply(*reply)
        done = act()
        assert (done.status, done.error.retryable, done.error.code) == (*expected, f"INTEGRATION_{code}")
    assert len(web.seen) <= 2 if reply == (STALL,) else len(web.seen) == 2


@pytest.mark.parametrize("act", [read, mutate])
@pytest.mark.parametrize(
    ("reply", "code", "text"),
    [
        (({"message": "Bad fake-github-token-5"}, 401), "AUTH_REQUIRED", "Bad [redacted]. Set GITHUB_TOKEN"),
        (({"message": "Not Found"}, 404), "API_ERROR", "404: Not Found"),
        (({"message": "Invalid", "errors": [{"field": "title"}]}, 422), "API_ERROR", "'field': 'title'"),
        (({"message": "Forbidden"}, 403, {"X-RateLimit-Remaining": 99}), "API_ERROR", "403: Forbidden"),
        (({}, 403, {"X-RateLimit-Remaining": 0}), "RATE_LIMITED", "later"),
        (({"error": {"message": "User Rate Limit Exceeded"}}, 403), "RATE_LIMITED", "later"),
        ((LIMITED, 429, {"Retry-After": 3}), "RATE_LIMITED", "in 3 s"),
    ],
)
def test_a_refusal_is_a_known_failure_with_its_reason(web, act, reply, code, text):
    web.reply(*reply)
    done = act()
    assert (done.status, done.error.code, len(web.seen)) == ("failed", f"INTEGRATION_{code}", 1)
    assert text in done.error.message


@pytest.mark.parametrize(("act", "requests"), [(read, 2), (mutate, 1)])
def test_only_a_read_waits_out_a_short_rate_limit_and_only_once(web, act, requests):
    for _ in range(3):
        web.reply(LIMITED, 429, {"Retry-After": 0})
    assert (act().error.code, len(web.seen)) == ("INTEGRATION_RATE_LIMITED", requests)


def test_a_mutation_that_could_not_connect_is_known_to_have_failed(web):
    web.shutdown()
    web.socket.close()
    assert mutate().status == "failed"


def test_a_service_on_this_machine_bypasses_the_proxy(web, monkeypatch):
    with Web() as proxy:
        for name, value in (("http_proxy", proxy.url), ("no_proxy", "")):
            monkeypatch.setenv(name, value)
        web.reply([])
        assert (read().result, proxy.seen) == ({"items": []}, [])


def test_a_proxy_in_the_environment_is_used(web, monkeypatch):
    monkeypatch.setattr(github.API, "origin", web.url.replace("http:", "https:"))
    with Web() as proxy:
        for name, value in (("https_proxy", proxy.url), ("no_proxy", ""), ("NO_PROXY", "")):
            monkeypatch.setenv(name, value)
        proxy.reply(b"", 403)
        done = mutate()
    assert (done.status, [seen.method for seen in proxy.seen]) == ("failed", ["CONNECT"])
    assert "403" in str(done.error)
