from types import SimpleNamespace

import pytest

from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.config.prompts import FULL
from kaji_nb.notebook.tools import writing
from kaji_nb.notebook.tools.reading import list_files, read_file
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.notebook.undo.history import UndoHistory


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def files(folder):
    """The file tools, called directly. `shown` and `logged` gather what they report."""
    shown, logged = [], []
    output = SimpleNamespace(log=lambda kind, **fields: logged.append(fields), secrets=Secrets())
    output.gate = SimpleNamespace(refuses_masks=False)
    context = SimpleNamespace(session_id="s", turn_id="t", display=shown.append, _output=output)
    write, edit = writing.tools(Toolbox(None, UndoHistory(None, lambda: 10**9)), FULL)
    return SimpleNamespace(
        read=lambda path, **options: read_file(context, path, **options).text,
        list=lambda *arguments: list_files(*arguments).text,
        write=lambda *arguments: write(context, *arguments).text,
        edit=lambda *arguments: edit(context, *arguments).text,
        write_diff=lambda path, content: write._traits.preview({"path": path, "content": content}),
        edit_diff=lambda path, old, new: edit._traits.preview(
            {"path": path, "old_text": old, "new_text": new}
        ),
        shown=shown,
        logged=logged,
    )
