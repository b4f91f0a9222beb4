import base64
import io
import math

import PIL.Image
import pytest
from IPython import display
from matplotlib.figure import Figure

import kaji_nb
from kaji_nb import Agent, KajiError, Limits
from kaji_nb.testing import ScriptedProvider
from tests.runtime.kit import as_tool

PICTURE = PIL.Image.new("RGB", (3, 2), "red")


def encoded(format):
    PICTURE.save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


def test_sessions_remember_until_they_are_forgotten():
    agent = Agent(provider := ScriptedProvider(*"abcd"), system="Be brief.")
    for prompt, session in (("1", "default"), ("2", "other"), ("3", "default")):
        agent.run(prompt, session=session)
    agent.forget()
    agent.run("4")
    assert ["".join(m.content for m in r.messages) for r in provider.requests] == ["1", "2", "1a3", "4"]
    assert (provider.requests[0].system, len(agent.session("other").turns)) == ("Be brief.", 1)


def test_sessions_are_bounded():
    agent = Agent(ScriptedProvider(), limits=Limits(sessions=1))
    agent.session("one")
    with pytest.raises(KajiError, match="Forget some"):
        agent.session("two")


def test_images_of_every_kind_reach_the_model(tmp_path):
    (path := tmp_path / "misnamed.png").write_bytes(encoded("JPEG"))
    images = [path, str(path), encoded("GIF"), encoded("WEBP"), PICTURE, Figure(figsize=(1, 1))]
    images += [display.Image(encoded("PNG"), width=9), display.Image(encoded("JPEG"))]
    provider = ScriptedProvider("seen", "seen")
    agent = Agent(provider)
    agent.run("Look", images=images)
    agent.run("And this", images=str(path))
    first, _, second = provider.requests[-1].messages
    formats = [PIL.Image.open(io.BytesIO(base64.b64decode(image.data))).format for image in first.images]
    assert formats == ["JPEG", "JPEG", "GIF", "WEBP", "PNG", "PNG", "PNG", "JPEG"]
    assert [image.media_type for image in first.images] == [f"image/{name.lower()}" for name in formats]
    assert (first.content, len(second.images)) == ("Look", 1)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"images": [42]}, "int object is not an image"),
        ({"images": [b"text"]}, "PNG, JPEG, GIF or WebP"),
        ({"images": [__file__]}, "test_agent.py is not an image"),
        ({"images": ["missing.png"]}, "missing.png cannot be read"),
        ({"prompt": None}, "prompt cannot be"),
        ({"session": ""}, "cannot be named"),
        ({"timeout": -1}, "`timeout` cannot be -1"),
        ({"principal": " "}, "need a principal"),
    ],
)
def test_a_bad_turn_is_explained_and_leaves_no_trace(options, says):
    agent = Agent(ScriptedProvider(), tools=[as_tool(dict)])
    with pytest.raises(KajiError, match=says):
        agent.run(**{"prompt": "go", **options})
    assert not agent.session().events


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"temprature": 1}, "Did you mean `temperature`"),
        ({"approver": print}, "Did you mean `approve`"),
        ({"tool_timeout": 1}, r"Limits\(tool_timeout"),
        ({"zzz": 1}, "It takes: model, tools"),
        ({"model": object()}, "`model` cannot be"),
        ({"tools": [len]}, "Declare len with"),
        ({"tools": as_tool(dict)}, r"tools=\[...\]"),
        ({"tools": [as_tool(dict), as_tool(list)]}, "Two tools are named act"),
        ({"approve": True}, "`approve` cannot be a bool"),
        ({"limits": {"max_steps": 1}}, "Give a Limits"),
        ({"system": None}, "Give a str"),
        ({"max_steps": 0}, "`max_steps` cannot be 0"),
        ({"budget": "1"}, "`budget` cannot be"),
    ],
)
def test_a_bad_agent_is_explained(options, says):
    with pytest.raises(KajiError, match=says):
        Agent(**{"model": ScriptedProvider(), **options})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_steps", 1.5),
        ("max_steps", True),
        ("events", None),
        ("tool_timeout", math.nan),
        ("history_turns", 0),
    ],
)
def test_a_bad_limit_is_named(name, value):
    with pytest.raises(KajiError, match=f"`{name}` cannot be"):
        Limits(**{name: value})


def test_a_script_that_runs_out_says_so():
    with pytest.raises(KajiError, match="no answer for request 1"):
        Agent(ScriptedProvider()).run("hi")


def test_every_public_name_can_be_imported():
    assert [getattr(kaji_nb, name).__name__ for name in kaji_nb.__all__] == kaji_nb.__all__


def test_without_a_spec_the_environments_model_beats_any_key(vendor, monkeypatch):
    monkeypatch.setenv("KAJI_MODEL", "openai-chat:mine")
    vendor.answer("Hello.")
    assert kaji_nb.Agent().run("Hi.").text == "Hello."
    assert vendor.requests[0]["model"] == "mine"
