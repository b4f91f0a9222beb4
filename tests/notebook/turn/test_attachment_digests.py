import json

from kaji_nb.events.extensions import ContextAttached
from kaji_nb.notebook.turn.prompt_context import _is_same


def test_a_saved_digest_confirms_no_short_attachment_yet_a_change_is_seen(book):
    (pin := book.folder / "pin.txt").write_text("4417")
    page = book.add("%%kaji -f pin.txt\nread it", "Read.")
    attached = [
        event
        for event in book.kernel.value("[e.metadata for e in __import__('kaji_nb').session().events]")
        if event.get("name") == "pin.txt"
    ]
    assert attached[0]["sha256"][:8] not in json.dumps(page.outputs)
    for user in ("me", "colleague"):
        for text, has_changed in [("4417", False), ("4418", True)]:
            pin.write_text(text)
            book.reopen(user)
            assert ("pin.txt has changed" in book.run_all()[-1].text) == has_changed


def test_the_author_sees_a_change_that_the_short_digest_misses():
    then = ContextAttached(metadata={"sha256": "ab", "keyed": ["me", "1"]})
    for keyed, is_same in [(["me", "1"], True), (["me", "2"], False), (["you", "3"], True)]:
        assert _is_same(then, ContextAttached(metadata={"sha256": "abcd", "keyed": keyed})) == is_same
