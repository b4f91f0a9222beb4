"""While a tool runs in the kernel, all that it prints and displays goes into its own row of the card."""

import base64
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from kaji_nb.events.canonical import well_formed
from kaji_nb.events.secrets import redact
from kaji_nb.notebook.main_thread import MainThread
from kaji_nb.runtime.output import Clip
from kaji_nb.runtime.tools import ToolContext
from kaji_nb.transcript.outputs import ERROR

_STATIC = (
    "image/png",
    "image/jpeg",
    "image/gif",
    "image/svg+xml",
    "text/html",
    "text/markdown",
    "text/latex",
)
_INTERACTIVE = re.compile(r"application/(javascript|vnd\..*(widget-view|plotly|vega|bokeh|holoviews).*)")
_MISSING = object()


class Capture:
    def __init__(self, shell: Any, main: MainThread, context: ToolContext, limit: int) -> None:
        self._shell = shell
        self._main = main
        self._context = context
        self._publish_in_cell = shell.display_pub.publish
        self._images: set[str] = set()
        self.text = Clip(limit)
        """What a model can read of it."""

    @contextmanager
    def active(self) -> Iterator[None]:
        shell = self._shell
        # The streams are patched, not replaced, because loggers hold on to them.
        replacements: list[tuple[object, str, Callable[..., object]]] = [
            (sys.stdout, "write", self.write),
            (sys.stderr, "write", self.write),
            (shell.display_pub, "publish", self.publish),
            (shell.display_pub, "clear_output", lambda wait=False: None),
            (shell.hooks, "show_in_pager", self._page),
            (shell, "_showtraceback", lambda kind, error, lines: self.error("\n".join(lines))),
            (shell, "ask_exit", sys.exit),
            (shell, "system", shell.system_piped),
        ]
        with ExitStack() as stack:
            for owner, name, replacement in replacements:
                stack.enter_context(_replaced(owner, name, replacement))
            try:
                with self._main.interruptible():  # Innermost, so that the patches always come off.
                    yield
            finally:
                self.flush_figures()

    def flush_figures(self) -> None:
        if inline := sys.modules.get("matplotlib_inline.backend_inline"):
            inline.flush_figures()

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        self.text.add(text)
        self._context.write(text)
        return len(text)

    def error(self, text: str) -> None:
        self.text.add(text + "\n")
        self._context.display({ERROR: well_formed(text)})

    def publish(
        self,
        data: dict[str, Any],
        metadata: Any = None,
        *,
        transient: Any = None,
        update: bool = False,
        **_: Any,
    ) -> None:
        text = str(data.get("text/plain", ""))
        if _is_interactive(data):
            self._publish_in_cell(redact(data), metadata, transient=transient, update=update)
            if not update:
                self.write("[An interactive output is shown below the card.]\n")
            return
        display_id = (transient or {}).get("display_id")
        rich = next(({kind: _as_text(data[kind])} for kind in _STATIC if kind in data), {})
        if not rich and not display_id:
            self.write(text + "\n")
            return
        if image := rich.get("image/png"):
            if image in self._images:  # A figure that is also the last value would be shown twice.
                return
            self._images.add(image)
        self.text.add(text + "\n")
        self._context.display({**rich, "text/plain": well_formed(text)}, display_id)

    def _page(self, data: dict[str, Any] | str, **_: Any) -> None:
        self.write((data if isinstance(data, str) else data.get("text/plain", "")) + "\n")


def _is_interactive(data: dict[str, Any]) -> bool:
    """A library's chart or widget. Bare HTML and JavaScript are only text that the code has put together."""
    if str(data.get("text/plain")).startswith("<IPython.core.display."):
        return False
    return any(map(_INTERACTIVE.fullmatch, data)) or bool(
        re.search("<(script|iframe)", str(data.get("text/html")))
    )


def _as_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else well_formed(str(value))


@contextmanager
def _replaced(owner: object, name: str, replacement: object) -> Iterator[None]:
    own = owner if isinstance(owner, dict) else vars(owner)
    previous = own.get(name, _MISSING)
    own[name] = replacement
    try:
        yield
    finally:
        if previous is _MISSING:
            own.pop(name, None)
        else:
            own[name] = previous
