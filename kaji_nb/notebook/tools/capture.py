"""While a tool runs in the kernel, all that it prints and displays goes into its own row of the card."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from kaji_nb.core.errors import KajiError
from kaji_nb.core.keys import map_strings
from kaji_nb.core.text import well_formed
from kaji_nb.notebook.kernel.main_thread import MainThread
from kaji_nb.notebook.kernel.tracebacks import short_traceback
from kaji_nb.notebook.tools.bundles import gist, is_by_product, is_interactive, readable, richest, sendable
from kaji_nb.notebook.values.kinds import attempt, is_estimator, kind_of, library_of
from kaji_nb.runtime.history import IMAGES_PER_RESULT
from kaji_nb.runtime.images import rendered
from kaji_nb.runtime.output import Clip
from kaji_nb.runtime.tools import ToolContext
from kaji_nb.transcript.kept_code import STOPPED_AT
from kaji_nb.transcript.outputs import ERROR

if TYPE_CHECKING:
    from kaji_nb.notebook.tools.forks import ForkOutput

LEAST_ROOM = 1_500
"""Characters for a frame, however much the call has printed before it."""

_MISSING = object()
_active: list["Capture"] = []


def _before_fork() -> None:
    if _active:
        _active[-1].expect_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)


def replays_first_kind() -> bool:
    return bool(_active) and _active[-1]._is_first_kind


class Capture:
    """Takes the output of one call: for its row of the card, and as text for the model.

    With `observed` below 2 it replays a record of the first kind, whose results have frames as the display
    options cut them, all that `clear_output` cleared, and nothing that a forked process printed.
    """

    def __init__(self, shell: Any, main: MainThread, context: ToolContext, limit: int, observed: int) -> None:
        self._shell = shell
        self._limit = self._room = limit
        self._is_first_kind = observed < 2
        self._secrets = context._output.secrets
        self._threads = {threading.current_thread()}
        """Those of the call. What any other prints is none of its output."""
        self._pid = os.getpid()
        self._forks: ForkOutput | None = None
        self._clears = False
        self._main = main
        self._context = context
        self._publish_in_cell = shell.display_pub.publish
        self._images: set[str] = set()
        self._open_widgets: set[int] = set()
        self._text = Clip(limit, self._secrets)
        self._updatable: dict[str, str] = {}
        self._is_read = True
        self.flush_figures = _Figures(shell, self.publish).flush

    def text(self) -> str:
        """What a model can read of it. Outputs that can be updated come last, as they ended up."""
        self._take_forks_output()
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
            self._outlet(shell.display_pub, "clear_output", self._clear),
            (shell.display_formatter, "format", partial(self._format, shell.display_formatter.format)),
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
            stack.enter_context(self._following_children())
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
        self._take_forks_output()
        self._add(text)
        return len(text)

    def whole(self, value: Any) -> Any:
        """A frame as the text that the model should read. Anything else is left as it is."""
        is_frame = kind_of(value) in ("table", "series") and library_of(value) in ("pandas", "polars")
        if self._is_first_kind or not is_frame:
            return value
        from kaji_nb.notebook.tools.frames import whole_text

        return attempt(whole_text, value, max(self._room, LEAST_ROOM), self._secrets, default=value)

    def expect_fork(self) -> None:
        if self._forks is None and not self._is_first_kind and threading.current_thread() in self._threads:
            from kaji_nb.notebook.tools.forks import ForkOutput

            self._forks = ForkOutput()

    def error(self, text: str, stopped_at: list[int] | None = None) -> None:
        self._take_forks_output()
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
        self._clear_if_due()
        self._room -= len(text := readable(data))
        if self._open_widgets:
            self._text.add(text + "\n")
            return
        if is_interactive(data):
            self._publish_in_cell(self._known_masked(data), metadata, transient=transient, update=update)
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

    def _add(self, text: str) -> None:
        self._clear_if_due()
        if self._is_read:
            self._text.add(text)
            self._room -= len(text)
        if not self._open_widgets:
            self._context.write(text)

    def _take_forks_output(self) -> None:
        while self._forks and (text := self._forks.read()):
            self._add(text)

    def _clear(self, wait: bool = False) -> None:
        """With `wait`, what is there stays until more comes."""
        self._clears = not (self._open_widgets or self._is_first_kind)
        if not wait:
            self._clear_if_due()

    def _clear_if_due(self) -> None:
        if self._clears and not self._open_widgets:
            self._clears, self._room, self._text = False, self._limit, Clip(self._limit, self._secrets)
            self._images.clear()
            self._updatable.clear()
            self._context._output.clear()

    def _format(self, original: Callable[..., Any], value: object, *rest: Any, **options: Any) -> Any:
        data, metadata = original(value, *rest, **options)
        if "text/plain" in data and threading.current_thread() in self._threads:
            data["text/plain"] = text if (text := self.whole(value)) is not value else data["text/plain"]
        return data, metadata

    def _known_masked(self, value: Any) -> Any:
        """For what goes to the page directly, and so passes no log."""
        return map_strings(self._secrets.refresh(patient=False).mask_known, value)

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
            if os.getpid() != self._pid:
                taken = name == "write" and self._forks and self._forks.write(*arguments)
                return len(arguments[0]) if taken else original(*arguments, **keywords)
            if threading.current_thread() not in self._threads:
                return original(*arguments, **keywords)
            if self._open_widgets:
                original(*self._known_masked(arguments), **self._known_masked(keywords))
            return ours(*arguments, **keywords)

        return owner, name, route

    @contextmanager
    def _following_children(self) -> Iterator[None]:
        def start(thread: threading.Thread) -> None:
            if threading.current_thread() in self._threads:
                self._threads.add(thread)
            original(thread)

        def submit(pool: ThreadPoolExecutor, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            """A pool that a cell made earlier has its threads already."""
            is_ours = threading.current_thread() in self._threads
            return pools_own(pool, partial(self._as_ours, work) if is_ours else work, *args, **kwargs)

        # Through these, ipykernel passes on what compiled code and subprocesses print.
        self._threads.update(
            filter(None, (getattr(s, "watch_fd_thread", None) for s in (sys.stdout, sys.stderr)))
        )
        original, pools_own = threading.Thread.start, ThreadPoolExecutor.submit
        ThreadPoolExecutor.submit = submit  # type: ignore[method-assign, assignment]
        threading.Thread.start = start  # type: ignore[method-assign, assignment]
        _active.append(self)
        try:
            yield
        finally:
            _active.remove(self)
            threading.Thread.start = original  # type: ignore[method-assign]
            ThreadPoolExecutor.submit = pools_own  # type: ignore[method-assign]
            self._take_forks_output()
            if self._forks:
                self._forks.close()
                self._forks = None

    def _as_ours(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._threads.add(thread := threading.current_thread())
        try:
            return work(*args, **kwargs)
        finally:
            self._threads.discard(thread)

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
