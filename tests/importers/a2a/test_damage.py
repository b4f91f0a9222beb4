import copy
import json
import random
import re

import pytest

from kaji_nb.core.errors import KajiError
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import card_html
from tests.importers.a2a.forms import FORMS, artifact, chunk, exchanges, line, load, task, turns

TEXTS = {form: write(exchanges()) for form, write in FORMS.items()}
TORN = [form for form in FORMS if form != "annotated array"]


@pytest.fixture(autouse=True, params=[64, 1 << 16], ids=["small window", "usual window"])
def window(request, monkeypatch):
    monkeypatch.setattr("kaji_nb.importers.a2a.documents.WINDOW", request.param)


def loads_or_refuses(text):
    try:
        session = load(text, [])
    except KajiError as error:
        assert error.code == "INVALID_LOG"
        return False
    assert all(card_html(Transcript(turn.events)) for turn in session.turns)
    return True


@pytest.mark.parametrize("form", TORN)
def test_a_torn_end_loads_what_is_whole(form):
    text, warnings = TEXTS[form][: TEXTS[form].index("41 cups")], []
    (turn,) = load(text, warnings).turns
    assert (turn.status, turn.artifacts[0].text) == ("interrupted", "one\ntwo\nthree\n")
    assert len(warnings) == 1
    assert "breaks off at line" in warnings[0]


@pytest.mark.parametrize("form", TORN)
def test_a_tear_anywhere_is_no_damage(form):
    text = TEXTS[form]
    for end in range(text.index("Adding up"), len(text), 37):
        assert len(load(text[:end], []).turns) == 1


@pytest.mark.parametrize("form", ["array", "lines", "sse", "http"])
@pytest.mark.parametrize("cut", ['"three', "three"])
def test_damage_in_the_middle_names_its_line(form, cut):
    text = TEXTS[form]
    number = text[: text.index(cut)].count("\n") + 1
    with pytest.raises(KajiError, match=r"damaged at line (\d+)") as caught:
        load(re.sub(f"{cut}.*", "", text))
    # A member that has lost its value shows only where the next token stands.
    assert int(re.search(r"line (\d+)", str(caught.value))[1]) == number + (form == "array" and cut[0] == '"')


@pytest.mark.parametrize("form", ["lines", "sse"])
def test_a_stray_line_in_the_middle_is_damage(form):
    lines = TEXTS[form].splitlines(keepends=True)
    with pytest.raises(KajiError, match="line 6"):
        load("".join([*lines[:5], "garbled\n", *lines[5:]]))


def test_damage_inside_one_long_line_is_no_tear():
    with pytest.raises(KajiError, match="damaged at line 1"):
        load(line(exchanges()).replace('"Adding up"', "Adding up"))


def test_a_frame_of_the_wrong_shape_names_its_line_and_field():
    with pytest.raises(KajiError, match=r"line 2: artifact\.parts\.0 .*not base64"):
        turns(task("working"), chunk(artifact("a", {"raw": "?!"})), task("completed"))


@pytest.mark.parametrize("depth", [150, 100_000])
def test_deep_nesting_is_refused(depth):
    deep = line(chunk(artifact("a", {"data": "DEEP"}))).replace('"DEEP"', "[" * depth + "]" * depth)
    for text in (deep, f"data: {deep}"):
        with pytest.raises(KajiError, match=r"line 1: it nests"):
            load(text + line(task("completed")))


def test_mangled_text_gives_a_session_or_our_error():
    chance, outcomes = random.Random(7), set()
    for _ in range(300):
        text = chance.choice(list(TEXTS.values()))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text))
            junk = chance.choice(
                ["", "\n", "{", "[", '"', "}", "]", ",", "\x00", "data:", "\\", "\ufeff", text[:at]]
            )
            text = text[:at] + junk + text[at + chance.choice([0, 1, 40]) :]
        outcomes.add(loads_or_refuses(text))
    assert outcomes == {True, False}


def test_mangled_values_give_a_session_or_our_error():
    chance, outcomes = random.Random(8), set()
    junk = [
        None,
        True,
        -1,
        1e400,
        2**70,
        "",
        "\ud800",
        [],
        [[]],
        [None],
        {},
        {"kind": []},
        {"task": 1},
        {"tasks": [1]},
    ]

    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    for _ in range(300):
        mangled = json.loads(json.dumps(exchanges(version=chance.choice(["1.0", "0.3"]))))
        for holder, key in chance.sample(list(places(mangled)), 2):
            holder[key] = copy.deepcopy(chance.choice(junk))
        outcomes.add(loads_or_refuses(json.dumps(mangled)))
    assert outcomes == {True, False}
