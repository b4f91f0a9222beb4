"""Loading and unloading, and the functions that reach the loaded extension from Python."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

from kaji_nb.core.collector import collector_paused
from kaji_nb.core.errors import usage
from kaji_nb.notebook.commands import completion
from kaji_nb.notebook.commands.magics import Kaji
from kaji_nb.notebook.config import lines
from kaji_nb.notebook.document.file import has_records

if TYPE_CHECKING:
    from kaji_nb.agent import Agent
    from kaji_nb.events.session import Session
    from kaji_nb.events.turn import Turn
    from kaji_nb.notebook.state.kernel_state import KernelState
    from kaji_nb.runtime.provider import Provider


def load(shell: Any) -> None:
    if "Kaji" in shell.magics_manager.registry:
        return
    shell.register_magics(magics := Kaji(shell))
    magics.cells.install()
    magics.activity.install()
    shell.events.register("post_run_cell", magics.after_cell)
    lines.install(shell)
    completion.install(shell)
    if has_records(shell):
        magics.tapes.settle_cache()  # Read now: Run All has cleared the outputs, and a save would lose them.


def unload(shell: Any) -> None:
    magics = shell.magics_manager.registry.pop("Kaji", None)
    if magics is None:
        return
    for kind, table in magics.magics.items():
        for name in table:
            shell.magics_manager.magics[kind].pop(name, None)
    shell.configurables.remove(magics)
    magics.cells.uninstall()
    magics.activity.uninstall()
    shell.events.unregister("post_run_cell", magics.after_cell)
    lines.uninstall(shell)
    completion.uninstall(shell)
    if "notebook" in vars(magics):
        magics.notebook.close()


def current() -> KernelState:
    shell: Any = get_ipython()
    if shell is None:
        raise usage("This needs IPython or a Jupyter kernel", "Elsewhere, use kaji_nb.Agent.")
    if "Kaji" not in shell.magics_manager.registry:
        load(shell)  # Not through IPython, which would scold a later %load_ext.
    magics: Kaji = shell.magics_manager.registry["Kaji"]
    return magics.notebook


def free_notebook() -> KernelState | None:
    """The notebook, if the caller is a cell's own code, and so may show a card."""
    if get_ipython() is None:
        return None
    from kaji_nb.notebook.display.runner import ForegroundRunner

    return current() if ForegroundRunner.is_free() else None


def ask(
    prompt: str,
    *,
    agent: Agent | str | None = None,
    deps: Any = None,
    model: str | Provider | None = None,
    session: str | None = None,
    allow: str | Sequence[str] = (),
    no_tools: bool = False,
    max_steps: int | None = None,
    budget: float | None = None,
    variables: str | Sequence[str] = (),
    files: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    encoding: str | None = None,
    into: str | None = None,
    type: Any = None,
    cell: bool = False,
    write: bool = False,
    live: bool = False,
    dry_run: bool = False,
) -> Turn:
    """`%%kaji` from Python, with the same card and the same options. `type` may be a type, or its name.

    `agent` is an `Agent` to run in place of the notebook's own, and `deps` goes to its tools and handler.
    """
    variables = [variables] if isinstance(variables, str) else variables
    files = [fspath(file) for file in ([files] if isinstance(files, str | PathLike) else files)]
    options = dict(locals())
    with collector_paused():
        from kaji_nb.notebook.turn.options import TurnOptions
        from kaji_nb.notebook.turn.run import run_turn

    turn = run_turn(kernel := current(), TurnOptions(**options))
    turn._is_on_screen = True
    kernel.on_screen.append(turn)
    return turn


def session(name: str | None = None) -> Session:
    """The session that `%%kaji` writes to, or the one of this name."""
    return current().session(name).log
