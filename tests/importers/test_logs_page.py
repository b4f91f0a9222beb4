import re
from pathlib import Path

from tests.importers.kit import sample, zipped
from tests.support.manual import each_edition, page


@each_edition("logs", "how-to/logs.md")
def test_the_examples_run_and_the_columns_are_as_listed(examples, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    zipped(Path("logs/monday.zip"), {"session.jsonl": sample().data})
    Path("logs/tuesday").write_bytes(sample(0, id="s2").data)
    names = {}

    exec("\n".join(examples), names)

    printed = capsys.readouterr().out
    assert (
        "completed Thanks" in printed
        and "deepseek-v4-flash" in printed
        and re.search(r"bash +completed +2", printed)
    )
    for table in ("turns", "tool_calls", "events"):
        columns = ", ".join(f"`{name}`" for name in names["session"].to_frame(table).columns[2:])
        assert f'| `"{table}"` | {columns} |' in page("reference/logs.md")
