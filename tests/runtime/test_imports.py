import gc
import sys

import pytest

from kaji_nb.runtime.imports import large_import


@pytest.fixture(autouse=True)
def collector():
    yield
    gc.unfreeze()
    gc.enable()


@pytest.mark.parametrize("is_on", [True, False])
def test_the_collector_is_left_as_it_was_even_by_a_failed_import(is_on):
    (gc.enable if is_on else gc.disable)()
    with pytest.raises(ImportError), large_import():
        assert not gc.isenabled()
        import no_such_module  # noqa: F401
    assert gc.isenabled() is is_on


@pytest.mark.parametrize("freezes", [True, False])
def test_only_what_the_user_froze_stays_frozen(freezes, monkeypatch):
    (gc.freeze if freezes else gc.unfreeze)()
    with large_import():
        monkeypatch.setitem(sys.modules, "new_module", sys)
    assert bool(gc.get_freeze_count()) is freezes
