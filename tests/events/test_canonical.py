import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from kaji_nb import KajiError
from kaji_nb.events.canonical import MAX_SAFE_INTEGER, canonical

LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-MAX_SAFE_INTEGER, MAX_SAFE_INTEGER),
    st.floats(allow_nan=False, allow_infinity=False),
    st.floats(-1e-3, 1e-3),
    st.text(),
)
KEYS = st.text("aZ_\n\x7f", max_size=3) | st.sampled_from(["\ue000", "\U00010000"])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=5)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_the_spelling_is_that_of_rfc_8785(value):
    assert canonical(value) == rfc8785.dumps(value).decode()


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 2**53, "\ud800", {1: 2}, {"a": {3}}, b"x"])
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises(KajiError, match="cannot be stored as JSON"):
        canonical([value])


def test_a_value_that_holds_itself_is_refused():
    value = []
    value.append(value)
    with pytest.raises(KajiError, match="holds itself"):
        canonical(value)
