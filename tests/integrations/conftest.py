import keyring.core
import pytest

from kaji_nb.integrations import github, gmail, google_account
from tests.integrations.web import MemoryKeyring, Web


@pytest.fixture
def vault(monkeypatch):
    monkeypatch.setattr(keyring.core, "_keyring_backend", backend := MemoryKeyring())
    return backend


@pytest.fixture
def web(monkeypatch, vault):
    """GitHub and Google, both on one loopback server."""
    with Web() as web:
        for service in (github.API, gmail.API, google_account.OAUTH):
            monkeypatch.setattr(service, "origin", web.url)
        monkeypatch.setattr(google_account, "CONSENT_URL", f"{web.url}/consent")
        monkeypatch.setattr(gmail.ACCOUNT, "_access", {})
        monkeypatch.setenv("GITHUB_TOKEN", "fake-github-token-5")
        monkeypatch.setenv(github.ALLOW_LIST, "acme/data, Acme/Site.js")
        yield web
