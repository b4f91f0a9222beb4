"""The figures that code draws with pyplot, whichever backend is on."""

import os
import sys
from collections.abc import Callable
from typing import Any

from kaji_nb.runtime.images import rendered


class Figures:
    def __init__(self, shell: Any, publish: Callable[[dict[str, Any]], None]) -> None:
        self._shell = shell
        self._publish = publish
        self._backend = _backend()
        self._seen = _open()

    def flush(self) -> None:
        if inline := sys.modules.get("matplotlib_inline.backend_inline"):
            inline.flush_figures()
        if "inline" in (backend := _backend()):
            return
        new = [figure for figure in _open() if figure not in self._seen]
        self._seen += new
        for figure in new:
            try:
                self._publish({"image/png": rendered(figure), "text/plain": repr(figure)})
            except Exception as error:  # Such as a title that is not valid TeX.
                self._publish({"text/plain": f"{figure!r} cannot be drawn: {error}"})
        # Models choose Agg out of habit, and no later cell would show its plots.
        if backend.lower() == "agg" and self._backend.lower() not in ("", "agg"):
            for figure in new:
                sys.modules["matplotlib.pyplot"].close(figure)
            if "inline" in self._backend:  # Its hooks are not in place if pyplot began with Agg.
                self._shell.enable_matplotlib("inline")
            else:
                sys.modules["matplotlib"].use(self._backend)


def _backend() -> str:
    """Asking matplotlib itself would make it choose one."""
    if "matplotlib" not in sys.modules:
        return os.environ.get("MPLBACKEND", "")
    name = dict.get(sys.modules["matplotlib"].rcParams, "backend")
    return name if isinstance(name, str) else ""


def _open() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    return [manager.canvas.figure for manager in helpers.Gcf.get_all_fig_managers()] if helpers else []
