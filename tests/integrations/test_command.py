import json
import re

from kaji_nb.cli import main
from tests.support.manual import each_edition


def test_packs_are_listed_with_tools_risks_and_needs_and_nothing_connects(web, capsys):
    assert main(["integrations"]) == 0
    text = capsys.readouterr().out
    for line in (
        r"get_file +read ",
        r"send_message +external_effect ",
        "Needs GITHUB_TOKEN",
        "connect gmail",
    ):
        assert re.search(line, text)
    assert not web.seen


def test_a_broken_pack_does_not_hide_the_others(monkeypatch, capsys):
    monkeypatch.setenv("KAJI_GITHUB_REPOSITORIES", "acme")
    assert main(["integrations", "--json"]) == 0
    packs = {pack["name"]: pack for pack in json.loads(capsys.readouterr().out)}
    assert "OWNER/NAME" in packs["github"]["error"]
    assert list(packs["gmail"]["tools"][2]["parameters"]["properties"]) == ["to", "subject", "body", "cc"]


def test_a_pack_without_an_account_says_what_it_needs_instead(capsys):
    assert main(["connect", "github"]) == 1
    assert "It needs GITHUB_TOKEN" in capsys.readouterr().err


@each_edition("tool-packs", "how-to/tool-packs.md", "how-to/write-a-tool-pack.md")
def test_the_examples_of_the_manual_run(web, vendor, examples):
    names = {}
    for example in examples:
        exec(example, names)
    assert "github_get_file" in repr(names["agent"]) and "gmail_send_message" in repr(names["agent"])
    assert len(names["script"].requests) == 2 and not web.seen
