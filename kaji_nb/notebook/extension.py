"""Loading and unloading, and the functions that reach the loaded extension from Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

from kaji_nb.notebook.magics import syntax
from kaji_nb.notebook.magics.commands import Kaji
from kaji_nb.notebook.magics.options import usage

if TYPE_CHECKING:
    from kaji_nb.events.session import Session
    from kaji_nb.events.turn import Turn
    from kaji_nb.notebook.notebook import Notebook
    from kaji_nb.runtime.provider import Provider


def load(shell: Any) -> None:
    unload(shell)
    shell.register_magics(Kaji(shell))
    syntax.install(shell)


def unload(shell: Any) -> None:
    magics = shell.magics_manager.registry.pop("Kaji", None)
    if magics is None:
        return
    for kind, table in magics.magics.items():
        for name in table:
            shell.magics_manager.magics[kind].pop(name, None)
    shell.configurables.remove(magics)
    syntax.uninstall(shell)
    if "notebook" in vars(magics):
        magics.notebook.close()


def current() -> Notebook:
    shell: Any = get_ipython()
    if shell is None:
        raise usage("This needs IPython or a Jupyter kernel", "Elsewhere, use kaji_nb.Agent.")
    if "Kaji" not in shell.magics_manager.registry:
        shell.extension_manager.load_extension("kaji_nb")
    magics: Kaji = shell.magics_manager.registry["Kaji"]
    return magics.notebook


def ask(
    prompt: str,
    *,
    model: str | Provider | None = None,
    session: str | None = None,
    allow: str | Sequence[str] = (),
    no_tools: bool = False,
    max_steps: int | None = None,
    budget: float | None = None,
) -> Turn:
    """`%%kaji` from Python, with the same card and the same options."""
    return current().ask(
        prompt,
        model=model,
        session=session,
        allow=allow or None,
        no_tools=no_tools,
        max_steps=max_steps,
        budget=budget,
    )


def session(name: str | None = None) -> Session:
    """The session that `%%kaji` writes to, or the one of this name."""
    return current().session(name)
