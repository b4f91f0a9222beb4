"""Which way a turn will be shown, judged from what is installed."""

from importlib.metadata import PackageNotFoundError, version
from pathlib import Path


def front_end_report() -> list[tuple[str, str]]:
    return [
        ("JupyterLab, Notebook 7", _in_browser()),
        ("cells of the open notebook", _cells()),
        ("terminal IPython", "streamed text; approvals by input()"),
        ("nbclient, nbval, papermill", "the final output; only what `allow` grants may run"),
    ]


def _cells() -> str:
    from jupyter_core.paths import jupyter_path

    if any(Path(folder, "kaji-nb/package.json").is_file() for folder in jupyter_path("labextensions")):
        return (
            "read and written live, by JupyterLab or Notebook 7 from this environment. A server that runs in "
            "another one needs kaji-nb installed there too"
        )
    return (
        "read from the saved file; written as one new cell. No Jupyter folder here has the kaji-nb "
        "extension: run `pip install --force-reinstall --no-deps kaji-nb` where the server runs"
    )


def _in_browser() -> str:
    try:
        kernel = version("ipykernel")
    except PackageNotFoundError:
        return "no kernel here: install ipykernel"
    from jupyter_core.paths import jupyter_path

    major, minor = (int(part) for part in kernel.split(".")[:2])
    if (major, minor) < (6, 17):
        return f"display updates; approvals by input(). Buttons need ipykernel 6.17 or later, not {kernel}"
    if not any(Path(folder, "anywidget").is_dir() for folder in jupyter_path("labextensions")):
        return "display updates; approvals by input(). For buttons, install anywidget beside JupyterLab"
    stop = "" if major >= 7 else "; while code runs, stop it with the kernel's interrupt"
    return f"live card with buttons (ipykernel {kernel}){stop}"
