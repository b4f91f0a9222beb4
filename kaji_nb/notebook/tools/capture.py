"""While a tool runs in the kernel, all that it prints and displays goes into its own row of the card."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.core.keys import redact
from kaji_nb.core.text import well_formed
from kaji_nb.notebook.kernel.main_thread import MainThread
from kaji_nb.notebook.kernel.tracebacks import short_traceback
from kaji_nb.notebook.tools.bundles import gist, is_by_product, is_interactive, readable, richest, sendable
from kaji_nb.notebook.values.kinds import attempt, is_estimator
from kaji_nb.runtime.history import IMAGES_PER_RESULT
from kaji_nb.runtime.images import rendered
from kaji_nb.runtime.output import Clip
from kaji_nb.runtime.tools import ToolContext
from kaji_nb.transcript.kept_code import STOPPED_AT
from kaji_nb.transcript.outputs import ERROR

_MISSING = object()


class Capture:
    """Takes the output of one call: for its row of the card, and as text for the model."""

    def __init__(self, shell: Any, main: MainThread, context: ToolContext, limit: int) -> None:
        self._shell = shell
        self._main = main
        self._context = context
        self._publish_in_cell = shell.display_pub.publish
        self._images: set[str] = set()
        self._open_widgets: set[int] = set()
        self._text = Clip(limit)
        self._updatable: dict[str, str] = {}
        self._is_read = True
        self.flush_figures = _Figures(shell, self.publish).flush

    def text(self) -> str:
        """What a model can read of it. Outputs that can be updated come last, as they ended up."""
        while self._updatable:
            self._text.add(self._updatable.pop(next(iter(self._updatable))) + "\n")
        unseen = len(self._images) > IMAGES_PER_RESULT
        return self._text.text()[0] + f"[You get only the last {IMAGES_PER_RESULT} images.]" * unseen

    @contextmanager
    def active(self) -> Iterator[None]:
        shell = self._shell
        replacements = [
            # The streams are patched, not replaced, because loggers hold on to them.
            self._outlet(sys.stdout, "write", self.write),
            self._outlet(sys.stderr, "write", self.write),
            self._outlet(shell.display_pub, "publish", self.publish),
            self._outlet(shell.display_pub, "clear_output", lambda wait=False: None),
            (shell.hooks, "show_in_pager", self._page),
            (shell, "_showtraceback", self._show_traceback),
            (sys, "displayhook", self.show),  # For cells that the code runs, as `%run` does.
            (shell.display_trap, "hook", self.show),
            (shell, "ask_exit", sys.exit),
            (shell, "system", shell.system_piped),
        ]
        with ExitStack() as stack:
            for owner, name, replacement in replacements:
                stack.enter_context(replaced(owner, name, replacement))
            stack.enter_context(self._noting_output_widgets())
            stack.enter_context(_figures_as_png(shell))
            try:
                with self._main.interruptible():  # Innermost, so that the patches always come off.
                    yield
            finally:
                self.flush_figures()

    @contextmanager
    def warnings_unread(self) -> Iterator[None]:
        """The card shows them, and `text` leaves them out."""

        def show_unread(*arguments: Any, **keywords: Any) -> None:
            with replaced(self, "_is_read", False):
                show(*arguments, **keywords)

        show = warnings.showwarning
        with replaced(warnings, "showwarning", show_unread):
            yield

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if self._is_read:
            self._text.add(text)
        if not self._open_widgets:
            self._context.write(text)
        return len(text)

    def error(self, text: str, stopped_at: list[int] | None = None) -> None:
        self._text.add(text + "\n")
        self._context.display({ERROR: well_formed(text), **({STOPPED_AT: stopped_at} if stopped_at else {})})

    def show(self, value: object) -> None:
        """The value of a last expression."""
        if value is None:
            return
        if attempt(is_by_product, value, default=False):
            self.flush_figures()
            if self._images:
                return
        # Code often ends in `fit`, whose diagram is a page of its own.
        kinds = ["text/plain"] if attempt(is_estimator, type(value), default=False) else None
        data, metadata = self._shell.display_formatter.format(value, include=kinds)
        if data:  # Else it has displayed itself.
            self.publish(data, metadata)

    def publish(self, data: dict[str, Any], metadata: Any = None, **options: Any) -> None:
        transient, update = options.get("transient"), options.get("update", False)
        text = readable(data)
        if self._open_widgets:
            self._text.add(text + "\n")
            return
        if is_interactive(data):
            self._publish_in_cell(redact(data), metadata, transient=transient, update=update)
            if not update:
                self._context.write("[An interactive output is shown below the card.]\n")
                self._text.add(f"[The user sees an interactive output, and you cannot.]\n{gist(data)}")
            return
        display_id = (transient or {}).get("display_id")
        try:
            rich = sendable(richest(data))
        except KajiError as error:
            rich, text = {}, f"{text}\n[{error.message}]"
        if not rich and not display_id:
            self.write(text + "\n")
            return
        if image := rich.get("image/png"):
            if image in self._images:  # A figure that is also the last value would be shown twice.
                return
            self._images.add(image)
        if display_id:
            self._updatable[display_id] = text
        else:
            self._text.add(text + "\n")
        self._context.display({**rich, "text/plain": well_formed(text)}, display_id)

    def _show_traceback(self, kind: object, error: object, lines: list[str]) -> None:
        """For an error that IPython catches, as in `%run` or in drawing a figure."""
        self.error(
            short_traceback(self._shell, error) if isinstance(error, BaseException) else "\n".join(lines)
        )

    def _page(self, data: dict[str, Any] | str, **_: Any) -> None:
        self.write((data if isinstance(data, str) else data.get("text/plain", "")) + "\n")

    def _outlet(self, owner: object, name: str, ours: Callable[..., object]) -> tuple[object, str, Any]:
        """Inside `with ipywidgets.Output()`, the page must get the output to put it in that widget."""
        original = getattr(owner, name)

        def route(*arguments: Any, **keywords: Any) -> object:
            if self._open_widgets:
                original(*redact(arguments), **redact(keywords))
            return ours(*arguments, **keywords)

        return owner, name, route

    @contextmanager
    def _noting_output_widgets(self) -> Iterator[None]:
        if not hasattr(self._shell, "kernel"):
            yield
            return
        from ipywidgets import Output

        def note(widget: Any, name: str, old: object, new: object) -> None:
            notify(widget, name, old, new)
            if name == "msg_id":
                (self._open_widgets.add if new else self._open_widgets.discard)(id(widget))

        notify = Output._notify_trait
        Output._notify_trait = note
        try:
            yield
        finally:
            del Output._notify_trait
            self._open_widgets.clear()


class _Figures:
    """Publishes what code draws with pyplot, whichever backend is on."""

    def __init__(self, shell: Any, publish: Callable[[dict[str, Any]], None]) -> None:
        self._shell = shell
        self._publish = publish
        self._backend = _backend()
        self._seen = _open_figures()

    def flush(self) -> None:
        if inline := sys.modules.get("matplotlib_inline.backend_inline"):
            inline.flush_figures()
        if "inline" in (backend := _backend()):
            return
        new = [figure for figure in _open_figures() if figure not in self._seen]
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


def _open_figures() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    return [manager.canvas.figure for manager in helpers.Gcf.get_all_fig_managers()] if helpers else []


def _figures_as_png(shell: Any) -> AbstractContextManager[None]:
    """A model cannot see SVG, which some users prefer."""
    figure = getattr(sys.modules.get("matplotlib.figure"), "Figure", None)
    png, svg = (
        shell.display_formatter.formatters[kind].type_printers for kind in ("image/png", "image/svg+xml")
    )
    if figure in png or figure not in svg:
        return nullcontext()
    return replaced(png, figure, rendered)


@contextmanager
def replaced(owner: object, name: Any, replacement: object) -> Iterator[None]:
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
