"""A real JupyterLab and Notebook 7, driven in Chromium."""

import asyncio
import json
import os
import secrets
import shutil
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import nbformat
import pytest

from tests.support.bundle import BUNDLE
from tests.support.waiting import until

PANEL = "window.jupyterapp.shell.currentWidget"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "docmanager-extension/plugin": {"autosave": False},
}


def find_browser():
    """None means Playwright's own download."""
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def start_lab(home, env):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    lab = Lab(Path(home), env)
    try:
        with sync_playwright() as playwright:
            lab.browser = playwright.chromium.launch(executable_path=find_browser(), args=OFFLINE)
            lab.wait_for_server()
            lab.context = lab.browser.new_context(
                viewport={"width": 1100, "height": 1000}, permissions=["clipboard-read", "clipboard-write"]
            )
            lab.context.set_default_timeout(60_000)
            yield lab
            lab.browser.close()
    finally:
        lab.server.terminate()
        lab.server.wait(60)


class Lab:
    def __init__(self, home, env):
        self.home, self.root, self.token = home, home / "notebooks", secrets.token_hex(16)
        self.root.mkdir(parents=True, exist_ok=True)
        self.log = home / "server.log"
        for plugin, values in SETTINGS.items():
            self._set(plugin, values)
        (home / "data/labextensions").mkdir(parents=True, exist_ok=True)
        shutil.copytree(BUNDLE, home / "data/labextensions/kaji-nb", dirs_exist_ok=True)
        env = {"JUPYTER_PREFER_ENV_PATH": "0", **env}  # An editable install holds a copy, which may be old.
        folders = {f"JUPYTER_{name.upper()}_DIR": str(home / name) for name in ("config", "data", "runtime")}
        options = [
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            "--port=0",
            "--LabApp.expose_app_in_browser=True",
            "--JupyterNotebookApp.expose_app_in_browser=True",
            "--LabApp.news_url=None",
            "--LabApp.extension_manager=readonly",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
        with self.log.open("w") as log:
            self.server = subprocess.Popen(
                [sys.executable, "-m", "jupyterlab", *options],
                cwd=self.root,
                env={**os.environ, **env, **folders, "JUPYTER_TOKEN": self.token},
                stdout=log,
                stderr=log,
            )

    def _set(self, plugin, values):
        path = self.home / f"config/lab/user-settings/@jupyterlab/{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))

    @contextmanager
    def windowing(self, mode):
        """For the pages that are opened inside."""
        self._set(plugin := "notebook-extension/tracker", {"windowingMode": mode})
        try:
            yield
        finally:
            self._set(plugin, SETTINGS[plugin])

    @contextmanager
    def beside(self, home, env):
        """Another server, in the same browser."""
        lab = Lab(home, env)
        try:
            lab.context = self.context
            lab.wait_for_server()
            yield lab
        finally:
            lab.server.terminate()
            lab.server.wait(60)

    def wait_for_server(self):
        def answers():
            with suppress(OSError, StopIteration, ValueError):
                port = json.loads(next(self.home.glob("runtime/jpserver-*.json")).read_text())["port"]
                self.url = f"http://127.0.0.1:{port}"
                return self.api("status")

        until(answers)

    def api(self, path, method="GET"):
        headers = {"Authorization": f"token {self.token}"}
        request = urllib.request.Request(f"{self.url}/api/{path}", method=method, headers=headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.loads(response.read() or "null")

    def add_kernel(self, name, python=sys.executable, env=None):
        folder = self.home / "data" / "kernels" / name
        folder.mkdir(parents=True, exist_ok=True)
        argv = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        spec = {"argv": argv, "display_name": name, "language": "python", "env": env or {}}
        (folder / "kernel.json").write_text(json.dumps(spec))

    @contextmanager
    def notebook(self, *cells, app="lab", kernel="python3", name=None):
        """Open a new notebook of `cells`, or the file `name`."""
        if name is None:
            name = f"{secrets.token_hex(3)}.ipynb"
            cells = [nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
            spec = {"name": kernel, "display_name": kernel, "language": "python"}
            nbformat.write(
                nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": spec}), self.root / name
            )
        route = f"lab/workspaces/{secrets.token_hex(3)}/tree" if app == "lab" else "notebooks"
        page = self.context.new_page()
        try:
            notebook = Notebook(page, self.root / name)
            page.goto(f"{self.url}/{route}/{name}?token={self.token}")
            notebook.wait_for_kernel()
            yield notebook
        finally:
            page.close()
            for session in self.api("sessions"):
                self.api(f"sessions/{session['id']}", "DELETE")


class Notebook:
    def __init__(self, page, path):
        self.page, self.path = page, path
        self.errors = []
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", lambda error: self.errors.append(error))

    def wait_for_kernel(self, status="idle"):
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"{kernel}?.status === '{status}'")

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, a]) => window.jupyterapp.commands.execute(name, a).then(() => {})", [name, arguments]
        )

    def run_all(self):
        self._start("notebook:run-all-cells")

    def run(self, index):
        self.page.evaluate(f"{PANEL}.content.deselectAll(); {PANEL}.content.activeCellIndex = {index}")
        self._start("notebook:run-cell")

    def _start(self, command):
        self.page.evaluate(
            "name => { window.done = false; jupyterapp.commands.execute(name).finally(() => done = true) }",
            command,
        )

    def wait_until_done(self, seconds=60):
        self.page.wait_for_function("window.done", timeout=seconds * 1000)

    def restart(self):
        self.page.evaluate(f"{PANEL}.sessionContext.restartKernel()")
        self.wait_for_kernel()

    def set_source(self, index, source):
        self.page.evaluate(f"text => {PANEL}.model.cells.get({index}).sharedModel.setSource(text)", source)

    def save(self):
        self.page.evaluate(f"{PANEL}.context.save()")
        return nbformat.read(self.path, 4)

    def output(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-Cell-outputArea")

    def button(self, name):
        return self.page.locator(".kaji").get_by_role("button", name=name, exact=True)


@pytest.fixture(scope="session")
def running_lab(tmp_path_factory, running_vendor):
    env = {**running_vendor.env, "KAJI_MODEL": "openai-chat:gpt-5.4-mini"}
    with start_lab(tmp_path_factory.mktemp("lab"), env) as lab:
        lab.loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield lab
        asyncio._set_running_loop(lab.loop)


@contextmanager
def playing(lab):
    """Playwright leaves its loop marked as running, which would break `asyncio.run` in later tests."""
    asyncio._set_running_loop(lab.loop)
    try:
        yield lab
    finally:
        asyncio._set_running_loop(None)


@pytest.fixture
def lab(running_lab):
    with playing(running_lab):
        yield running_lab
