import gc
import os
import re
import warnings

import pytest

from tests.support.vendor import Vendor

pytest_plugins = [
    "tests.support.llama",
    "tests.support.kernel",
    "tests.support.lab",
    "tests.support.book",
    "tests.support.page",
]

_MODEL_VARIABLE = re.compile(
    r".*_API_KEY|(OPENAI|ANTHROPIC|AZURE_OPENAI|OLLAMA|AWS)_.*|.*_BASE_URL|"
    r"KAJI_(?!REQUIRE_SHARED|CACHE_DIR).*"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes all browser tests, so that one server and one browser start."""
    for item in items:
        if "running_lab" in item.fixturenames and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group("browser"))
        if {"running_lab", "llama_server"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test can reach a real vendor, or touch the settings and history of the person who runs it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in filter(_MODEL_VARIABLE.fullmatch, list(os.environ)):
            patch.delenv(name)
        for name in ("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "KAJI_DATA_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        patch.setenv("GOMP_SPINCOUNT", "0")  # The model shares its cores with the other tests.
        yield


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    """A stream holds back what could begin a known key, so another test's keys would change its pieces."""
    monkeypatch.setattr("kaji_nb.core.keys._secrets", ())
    monkeypatch.setattr("kaji_nb.core.keys.typed", set())


@pytest.fixture(autouse=True)
def no_credential_is_bound(monkeypatch):
    """Each test's server has a port of its own, and the same key."""
    monkeypatch.setattr("kaji_nb.providers.client.credentials._homes", {})


@pytest.fixture(autouse=True)
def no_earlier_garbage(request):
    """Where any warning counts, one from collecting what an earlier test left behind must not."""
    filters = [mark.args for mark in request.node.iter_markers("filterwarnings")]
    if ("error",) in filters or "recwarn" in request.fixturenames:
        with warnings.catch_warnings(action="ignore"):
            gc.collect()


@pytest.fixture(scope="session")
def running_vendor():
    with Vendor() as vendor:
        yield vendor


@pytest.fixture
def vendor(monkeypatch):
    with Vendor() as vendor:
        for name, value in vendor.env.items():
            monkeypatch.setenv(name, value)
        yield vendor


@pytest.fixture
def model(running_vendor):
    """The vendor that long-lived kernels and servers talk to, with nothing queued."""
    yield running_vendor
    refusals = running_vendor.refusals[:]
    running_vendor.reset()
    assert not refusals
