import shutil
from importlib.metadata import PackageNotFoundError

import pytest

from kaji_nb.notebook.display import diagnosis
from tests.support.bundle import BUNDLE


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        ("7.1.0", "live card with buttons"),
        ("6.29.5", "stop it with the kernel's interrupt"),
        ("6.16.0", "Buttons need ipykernel 6.17"),
        (None, "install ipykernel"),
    ],
)
def test_it_goes_by_the_installed_kernel(monkeypatch, kernel, words):
    def version(name):
        if kernel is None:
            raise PackageNotFoundError(name)
        return kernel

    monkeypatch.setattr(diagnosis, "version", version)
    assert words in dict(diagnosis.front_end_report())["JupyterLab, Notebook 7"]


def test_it_notices_that_the_page_has_no_anywidget(monkeypatch, tmp_path):
    monkeypatch.setattr("jupyter_core.paths.jupyter_path", lambda kind: [tmp_path])
    assert "install anywidget" in dict(diagnosis.front_end_report())["JupyterLab, Notebook 7"]


def test_it_says_whether_cells_can_be_written(monkeypatch, tmp_path):
    monkeypatch.setattr("jupyter_core.paths.jupyter_path", lambda kind: [tmp_path])
    assert "where the server runs" in dict(diagnosis.front_end_report())["cells of the open notebook"]
    shutil.copytree(BUNDLE, tmp_path / "kaji-nb")
    assert "written live" in dict(diagnosis.front_end_report())["cells of the open notebook"]
