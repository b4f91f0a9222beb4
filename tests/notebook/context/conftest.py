import builtins
import sys
from functools import partial
from types import SimpleNamespace

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from kaji_nb.notebook.config.prompts import FULL
from kaji_nb.notebook.context.activity import Activity
from kaji_nb.notebook.context.gather import Told, gather
from kaji_nb.notebook.tools.toolbox import Toolbox


class Bench:
    """A real IPython shell in this process, watched as a kernel's is."""

    def __init__(self, shell):
        self.shell = shell
        self.activity = Activity(shell)
        self.activity.install()
        context = SimpleNamespace(_output=SimpleNamespace(log=lambda kind, **fields: None))
        self.tool = Toolbox(shell, None).tools(FULL)["inspect_variable"]
        self.inspect_variable = partial(self.tool, context)
        self.told = Told()
        self.told = Told(setting=self.gather().told.setting)  # It has heard of the date and the folder.

    def run(self, *cells):
        for source in cells:
            result = self.shell.run_cell(source, store_history=True)
        return result

    def put(self, **variables):
        self.shell.user_ns.update(variables)

    def gather(self, prompt="", **options):
        options = {"share": "all", "limit": 12_000, **options}
        event, told = gather(self.shell, self.activity, self.told, prompt, **options)
        return SimpleNamespace(event=event, told=told)

    def tell(self, prompt="", **options):
        gathered = self.gather(prompt, **options)
        self.told = gathered.told
        return gathered.event.text if gathered.event else ""

    def inspect(self, value):
        self.put(it=value)
        return self.inspect_variable("it").text


@pytest.fixture(scope="module")
def shell():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # A shell takes its place.
        before = set(vars(builtins))
        shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), xmode="Minimal")
        Bench(shell).activity.uninstall()  # Only the first watcher of a shell reads its history.
        yield shell
        InteractiveShell.clear_instance()
        for name in set(vars(builtins)) - before:
            delattr(builtins, name)


@pytest.fixture
def bench(shell):
    for name in [n for n in shell.user_ns if n not in shell.user_ns_hidden and n[0] != "_"]:
        del shell.user_ns[name]
    shell.execution_count = 1
    bench = Bench(shell)
    yield bench
    bench.activity.uninstall()
