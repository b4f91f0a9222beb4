from functools import partial

import pytest

import kaji_nb
from kaji_nb.batch import entries, tape_index
from tests.batch.oracle import MODEL, Oracle


@pytest.fixture
def forget():
    """What a new process would know."""

    def forget():
        entries._memories.clear()
        tape_index._index_of.cache_clear()

    forget()
    return forget


@pytest.fixture
def oracle(monkeypatch, forget):
    monkeypatch.setattr("IPython.get_ipython", lambda: None)  # Another test may have left a shell.
    monkeypatch.setattr("kaji_nb.batch.asking.FIRST_PAUSE", 0.001)
    with Oracle() as oracle:
        for name, value in oracle.env.items():
            monkeypatch.setenv(name, value)
        yield oracle


@pytest.fixture
def shout(oracle):
    return partial(kaji_nb.map, prompt="Shout it.", model=MODEL, progress=False, errors="keep")
