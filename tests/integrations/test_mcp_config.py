"""The `mcpServers` JSON and the magic's line. Nothing here starts a server."""

import json
import random
from contextlib import suppress
from pathlib import Path

import pytest

from kaji_nb import KajiError
from kaji_nb.core import keys
from kaji_nb.integrations.mcp import config
from kaji_nb.integrations.mcp.arguments import AddCommand
from kaji_nb.integrations.mcp.server import from_entry, split
from kaji_nb.notebook.tools.mcp import McpServers

ENTRIES = {
    "café": {"command": "npx", "args": ["a//b", "/* c */", 'd",]', "# e"]},
    "b": {"url": "http://h.test/"},
}
CLEAN = json.dumps({"mcpServers": ENTRIES}, indent=2, ensure_ascii=False)


def added(line):
    return from_entry(*AddCommand(split(line), None).entries.popitem())


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"\n\n{CLEAN}\n\n".replace("\n", "\r\n").encode(),
        f"// Mine\n/* a\nb */{CLEAN} // End".replace("\n", "\r").encode(),
        CLEAN.replace('"# e"', '"# e", // Last').replace("}\n}", "},\n},").encode(),
        f"```json\n{CLEAN}\n```".replace("  ", "\xa0").encode(),
        f"My servers\n\n{CLEAN}".encode(),
        CLEAN[1:-1].encode(),
        json.dumps({"servers": ENTRIES, "inputs": []}).encode(),
        json.dumps({"editor.fontSize": 12, "mcp": {"servers": ENTRIES}}).encode(),
        json.dumps(ENTRIES).encode(),
    ],
    ids=range(11),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, data):
    (path := tmp_path / "mcp.json").write_bytes(data)
    assert config.read(str(path)) == ENTRIES


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'// a\n{"servers": {\n"a" 1}}', "line 3, column 5"),
        (rb'{"a": {"command": "C:\Users\x"}}', "Windows path"),
        (b'{"servers": {"a": {}, "a": {}}}', "'a' twice"),
        (b'{"mcpServers": {}}', "names no MCP server"),
        (b"[" * 100_000, "too deep"),
        (b"/*" * 500_000 + b'"\\' * 500_000, "not JSON"),
        (b" " * (config.MAX_BYTES + 1), "larger than 16 MB"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, data, cause):
    (path := tmp_path / "mcp.json").write_bytes(data)
    with pytest.raises(KajiError, match=cause):
        config.read(str(path))


def test_damaged_json_gives_servers_or_our_own_error():
    chance, read = random.Random(7), 0
    pieces = ["", "null", "[]", "{}", '"', ",", "1e999", "true", "//", "${", "\\u0000", "[", ":"]
    for _ in range(2000):
        at = chance.randrange(len(CLEAN))
        text = CLEAN[:at] + chance.choice(pieces) + CLEAN[at + chance.randrange(12) :]
        with suppress(KajiError):
            read += bool([str(from_entry(*item)) for item in config.parse(text, "x").items()])
    assert 0 < read < 2000


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("npx", "not a JSON object"),
        ({}, 'either a "command" or a "url"'),
        ({"command": "x", "args": "a b"}, "not a list"),
        ({"command": "x", "env": {"A": []}}, "other than text"),
        ({"command": "x", "envFile": ".env"}, "envFile"),
        ({"command": "x", "env": {"A": "${NO_SUCH_VARIABLE}"}}, "NO_SUCH_VARIABLE, which is not set"),
        ({"command": "x", "env": {"A": "${input:key}"}}, "only an editor"),
        ({"url": "h.test/mcp"}, "no valid URL"),
        ({"url": "http://h.test", "type": "ws"}, "unknown type"),
        ({"url": "http://h.test", "headers": {"A": "a\nB: b"}}, "header"),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause(entry, cause):
    with pytest.raises(KajiError, match=cause):
        from_entry("a", entry)


def test_variables_and_the_home_folder_are_filled_in(monkeypatch):
    monkeypatch.setenv("PLACE", "here")
    arguments = ["${PLACE}", "${env:PLACE}", "$PLACE/x", "${NO_SUCH:-else}", "pa$word", "~", 80]
    server = from_entry("a", {"command": "x", "args": arguments, "env": {"DEBUG": True}})
    assert server.command[1:] == ("here", "here", "here/x", "else", "pa$word", str(Path.home()), "80")
    assert server.env == {"DEBUG": "true"}
    assert added("a -e PLACE -e B=c=d x").env == {"PLACE": "here", "B": "c=d"}


@pytest.mark.parametrize("editor", [".vscode", ".cursor"])
def test_an_editors_file_means_its_own_project(tmp_path, editor):
    (file := tmp_path / "pro ject" / editor / "mcp.json").parent.mkdir(parents=True)
    arguments = ["${workspaceFolder}${/}a.py", "${workspaceFolderBasename}", "${userHome}"]
    file.write_text(json.dumps({"servers": {"a": {"command": "x", "args": arguments}}}))
    server, project = added(f'"{file}"'), file.parents[1]
    assert server.command[1:] == (str(project / "a.py"), "pro ject", str(Path.home()))
    assert server.cwd == str(project)


@pytest.mark.parametrize("folder", ["$PLACE/Application Support", r"${PLACE}/Application\ Support"])
def test_a_path_may_be_pasted_from_a_clients_manual(tmp_path, monkeypatch, folder):
    monkeypatch.setenv("PLACE", str(tmp_path))
    (file := tmp_path / "Application Support" / "config.json").parent.mkdir()
    file.write_text(CLEAN, "utf-8")
    request = AddCommand(split(f"{folder}/config.json --trust-hints"), None)
    assert request.entries == ENTRIES and request.trust_hints


def test_a_command_without_arguments_may_be_a_whole_line():
    assert from_entry("a", {"command": "npx -y thing", "args": []}).command == ("npx", "-y", "thing")


def test_a_command_keeps_its_own_options_and_backslashes():
    assert added(r'a --trust-hints docker run -e X "C:\My data"').command == (
        "docker",
        "run",
        "-e",
        "X",
        r"C:\My data",
    )
    assert added("a -- x --trust-hints").command == ("x", "--trust-hints")


@pytest.mark.parametrize(
    "line",
    [
        "a https://h.test/mcp -H 'Authorization: Bearer S3cret-value'",
        "a https://h.test/mcp --header=X-Api-Key:S3cret-value",
        "a https://h.test/mcp?apiKey=S3cret-value",
        "a https://me:S3cret-value@h.test/mcp",
        "a --env GITHUB_PAT=S3cret-value x",
        "a --env DATABASE_URL=postgres://me:S3cret-value@h.test/db x",
        "a x --api-key S3cret-value",
        "a x --token=S3cret-value",
        "a x --header 'Authorization: Bearer S3cret-value'",
    ],
)
def test_a_secret_is_masked_wherever_it_was_given(line):
    assert "S3cret" not in str(added(line))
    assert keys.redact("S3cret-value") == keys.MASK


def test_ordinary_values_are_not_masked(tmp_path):
    server = added(f"a -e 'KEY_FILE={tmp_path}' -e MAX_TOKENS=10000000 x postgres://me:postgres@h.test/db")
    assert keys.redact(text := f"postgres {tmp_path} 10000000") == text
    assert str(server) == "x postgres://me:[redacted]@h.test/db"


@pytest.mark.parametrize(
    ("line", "cell", "cause"),
    [
        ("start x", None, "does not understand"),
        ("remove", None, "remove NAME"),
        ("add", None, "needs a name"),
        ("add https://h.test/mcp", None, "needs a name"),
        ("add no-such-file.json", None, "cannot be read"),
        ("add a 'x", None, "quotation mark"),
        ("add a x --trust-hints", None, "would go to the server"),
        ("add a --trust x", None, "no option --trust"),
        ("add a --env", None, "needs a value"),
        ("add a https://h.test -H token", None, "no colon"),
        ("list", CLEAN, "first line"),
        ("--only cafe", CLEAN, "Did you mean café"),
    ],
)
def test_a_bad_line_is_refused_with_its_cause(line, cell, cause):
    with pytest.raises(KajiError, match=cause):
        McpServers().command(line, cell)
