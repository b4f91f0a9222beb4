import sys

import pytest

from kaji_nb import Agent, Integration, KajiError, Policy
from kaji_nb.integrations.discovery import find, installed
from kaji_nb.integrations.echo import echo, say
from kaji_nb.testing import ScriptedProvider, call
from tests.runtime.kit import endings, of_type

ENTRY_POINTS = """
[kaji_nb.integrations]
acme = acme_tools:pack
acme-made = acme_tools:make
acme-wrong = acme_tools:stock
acme-gone = acme_tools:missing
"""
MODULE = '''
import kaji_nb

@kaji_nb.tool(risk="read")
def stock(sku: str) -> int:
    """How many are left."""
    return len(sku)

pack = kaji_nb.Integration("acme.shop", [stock])

def make():
    return kaji_nb.Integration("made", [stock])
'''


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A third party's distribution, as an installer leaves it."""
    site = tmp_path_factory.mktemp("site")
    (site / "acme_tools.py").write_text(MODULE)
    (info := site / "acme_tools-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-tools\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    return site


@pytest.fixture
def acme(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    yield
    sys.modules.pop("acme_tools", None)


def test_echo_runs_under_its_namespace_and_a_policy_knows_its_catalogue_names():
    provider = ScriptedProvider([call("echo_shout", message="hi"), call("echo_say", message="hi")], "done")
    turn = Agent(provider, tools=[find("echo")], policy=Policy(denied=["echo.say"])).run("go")
    assert endings(turn) == [None, ("TOOL_NOT_ALLOWED", "not_started")]
    (completed,) = of_type(turn, "tool.call.completed")
    assert (completed.result, completed.metadata) == ({"message": "HI"}, {"catalog_name": "echo.shout"})
    assert (say.name, echo.tools["say"]("hi")) == ("say", {"message": "hi"})


def test_a_third_partys_pack_is_found_by_its_entry_point(acme):
    assert {"acme", "echo"} <= set(installed())
    assert "acme_tools" not in sys.modules
    provider = ScriptedProvider(call("acme_shop_stock", sku="abc"), "done")
    (completed,) = of_type(Agent(provider, tools=["acme", "acme-made"]).run("go"), "tool.call.completed")
    assert (completed.result, completed.metadata["catalog_name"]) == (3, "acme.shop.stock")
    assert [tool.name for tool in provider.requests[0].tools] == ["acme_shop_stock", "made_stock"]


@pytest.mark.parametrize(
    ("name", "says"),
    [("acme-wrong", "not an Integration"), ("acme-gone", "AttributeError"), ("acne", "acme, ")],
)
def test_a_broken_or_missing_pack_is_explained(acme, name, says):
    with pytest.raises(KajiError, match=says):
        find(name)


@pytest.mark.parametrize(
    ("namespace", "tools", "says"),
    [(" ", [], "namespace"), ("a", [len], "risk"), ("a" * 64, [say], "at most 64")],
)
def test_a_bad_pack_is_refused(namespace, tools, says):
    with pytest.raises(KajiError, match=says):
        Integration(namespace, tools)


def test_names_that_collide_once_a_model_sees_them_are_refused():
    with pytest.raises(KajiError, match="Two tools are named a_b_say"):
        Agent(ScriptedProvider(), tools=[Integration("a.b", [say]), Integration("a b", [say])])


def test_a_spec_leaves_defaults_out():
    assert sorted(say.spec()) == ["description", "name", "parameters", "risk"]
