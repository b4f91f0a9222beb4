from hypothesis import given, settings
from hypothesis import strategies as st

from kaji_nb.events.models import MessageCompleted, MessageDelta
from kaji_nb.notebook.display.views.card import Patches
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import LiveParts
from tests.support.kernel import Cell

drawings = st.dictionaries(st.sampled_from("abcd"), st.text("xy😀é", max_size=6))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.none() | drawings, max_size=8))
def test_a_page_that_applies_the_patches_has_the_drawing(steps):
    patches, page = Patches(), Cell("")
    for drawing in steps:
        if drawing is None:  # The page was reloaded.
            patches.start_over()
            page = Cell("")
            continue
        if patch := patches.to(drawing):
            page.apply(patch)
        assert [(key, page.parts[key]) for key in page.order] == list(drawing.items())
        assert patches.to(dict(drawing)) is None


def test_growing_text_sends_only_what_is_new():
    patches = Patches()
    patches.to({"a": "x" * 10_000})
    assert patches.to({"a": "x" * 10_000 + "y"})["parts"] == [["a", 10_000, "y"]]


def test_a_finished_message_replaces_other_text_that_streamed():
    transcript = Transcript([MessageDelta(delta="Hm.\n\nLet me see.\n\nSo\n</think>Four.")])
    parts, [prose] = LiveParts(transcript), transcript.blocks
    parts.of(prose, 0)
    transcript.apply(MessageCompleted(content="Four."))
    assert list(parts.of(prose, 0).values()) == ['<div class="k-prose"><p>Four.</p> </div>']
