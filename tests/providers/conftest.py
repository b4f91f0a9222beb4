import pytest


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("kaji_nb.providers.failures.FIRST_DELAY", 0.01)


@pytest.fixture(autouse=True)
def nothing_learnt(monkeypatch):
    """A later test's server may get an earlier one's port."""
    monkeypatch.setattr("kaji_nb.providers.client.provider._learnt", {})
