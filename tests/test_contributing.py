"""CONTRIBUTING.md's recipes work as they are written, and the files that it names exist."""

import re
from pathlib import Path

import pytest

from tests.notebook.tools.kit import run, tell
from tests.support.vendor import Call

ROOT = Path(__file__).parent.parent
GUIDE = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
ADD = """\
import ipaddress, sys, unittest.mock
from kaji_nb.notebook import tools
from kaji_nb.notebook.tools import toolbox
from kaji_nb.notebook.values import adapters, kinds
for package in (tools, adapters):
    unittest.mock.patch.object(package, "__path__", [*package.__path__, {folder!r}]).start()
unittest.mock.patch.object(toolbox, "BUILT_IN", (*toolbox.BUILT_IN, "count")).start()
unittest.mock.patch.dict(kinds.ADAPTERS, ipaddress="ipaddress").start()
kinds._classify_type.cache_clear()
net, items = ipaddress.ip_network("192.0.2.0/30"), [4, 5, 6]
"""


def test_a_tool_and_an_adapter_take_one_file_and_one_line_each(kernel, model, tmp_path):
    for name, code in zip(
        ("count", "ipaddress"), re.findall(r"```python\n(.*?)```", GUIDE, re.S), strict=True
    ):
        (tmp_path / f"{name}.py").write_text(code, encoding="utf-8")
    run(kernel, ADD.format(folder=str(tmp_path)))
    assert tell(kernel, model, Call("count_items", {"name": "items"})) == "3"
    told = tell(kernel, model, Call("inspect_variable", {"name": "net"}))
    assert told == "net: From 192.0.2.0 to 192.0.2.3"
    assert "net: Network of 4 addresses" in str(model.requests[0]["messages"])
    run(kernel, "kinds._classify_type.cache_clear()")


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/contributing/architecture.md"])
def test_the_files_that_it_names_exist(page):
    named = set(re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / page).read_text(encoding="utf-8")))
    missing = {path for path in named if not any((root / path).exists() for root in (ROOT, ROOT / "kaji_nb"))}
    assert missing <= {"notebook/tools/count.py", "notebook/values/adapters/ipaddress.py"} and named
