import pytest

from kaji_nb.core.errors import KajiError
from kaji_nb.events.parsing import parse_event
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import card_html
from kaji_nb.transcript.text import card_text
from tests.importers.a2a.forms import FORMS, artifact, chunk, exchanges, load, task, turns, update


def test_the_card_shows_the_conversation_with_or_without_fragments():
    (turn,) = load(FORMS["lines"](exchanges())).turns
    text = card_text(Transcript(turn.events))
    for shown in ("[Task completed]", "Which month?\n> March", "▸ log.txt\none\ntwo\nthree", '{"cups": 41}'):
        assert text.count(shown) == 1
    stored = [parse_event(event.to_json()) for event in turn.events if not event.fragment]
    assert card_text(Transcript(stored)) == text
    assert 'download="a.csv" href="data:application/octet-stream;base64,YSxi"' in card_html(
        Transcript(stored)
    )


def test_text_is_markdown_unless_it_is_a_file_and_can_be_replaced():
    drafts = [chunk(artifact("a", "First\n\ndraft\n\nof it\n")), chunk(artifact("a", "**Final**"))]
    (turn,) = turns(*drafts, chunk(artifact("b", "**raw**", name="run.log")))
    transcript = Transcript()
    for event in turn.events:
        transcript.apply(event)
        html = card_html(transcript)
    assert "<strong>Final</strong>" in html
    assert "**raw**" in html
    assert "First" not in html


def test_an_agents_words_stay_text():
    markup = '"><script>alert(1)</script><img src=x>'
    file = {"url": f"javascript:{markup}", "filename": markup, "mediaType": markup}
    link = {"url": f"https://files.example/{markup}", "mediaType": "image/png"}
    made = artifact(markup, markup, {"data": markup}, file, link, name=markup)
    (turn,) = turns(
        task("working", markup, id=markup), chunk(made, id=markup), update("completed", id=markup)
    )
    html = card_html(Transcript(turn.events))
    assert not any(tag in html for tag in ("<script", "<img", 'href="javascript'))


@pytest.mark.parametrize(
    ("name", "saved"), [("../../a.txt", "a.txt"), ("C:\\b\\.env", "env"), ("..", "file")]
)
def test_a_file_is_saved_inside_the_folder_and_overwrites_nothing(name, saved, tmp_path):
    (file,) = turns(chunk(artifact("a", {"raw": "YQ==", "filename": name})))[0].artifacts[0].files
    assert file.save(f"{tmp_path}/new/") == tmp_path / "new" / saved
    with pytest.raises(KajiError, match="exists"):
        file.save(tmp_path / "new")
