"""Run a cell inside the running one, and take its outputs as a notebook stores them."""

import json
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from kaji_nb.core.keys import protect_environment, redact
from kaji_nb.notebook.kernel.pump import cell_request, is_in_output_widget
from kaji_nb.notebook.tools.capture import replaced
from kaji_nb.runtime.output import Clip

MAX_STREAM = 500_000

Json = dict[str, Any]


class NestedCell:
    """One run, with a count, a place in `In` and `Out`, and the events of any cell."""

    is_running = False

    def __init__(self, shell: Any, source: str, on_text: Callable[[str], None] = lambda text: None) -> None:
        self._shell, self._source, self._on_text = shell, source, on_text
        self._request = cell_request(shell.kernel)
        self._outputs: list[Json] = []
        self._clears_next = False
        self.count: int | None = None
        self.error: BaseException | None = None

    def run(self, wait_for: Callable[[Coroutine[Any, Any, Any]], Any]) -> None:
        """`wait_for` runs code that has a top-level `await`."""
        shell = self._shell
        runner, shell.loop_runner = shell.loop_runner, wait_for
        try:
            with counting_on(shell), self._collecting():
                self.count = shell.execution_count
                result = shell.run_cell(self._source, store_history=True)
        finally:
            shell.loop_runner = runner
        self.error = result.error_in_exec if result.error_before_exec is None else result.error_before_exec

    def outputs(self) -> list[Json]:
        protect_environment()  # The code may just have loaded a key.
        outputs = [{name: value for name, value in each.items() if name != "id"} for each in self._outputs]
        for stream in (each for each in outputs if "text" in each):
            stream["text"] = stream["text"].text()[0]
        return redact(list(json.loads(self._shell.kernel.session.pack(outputs))))

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        shell = self._shell
        outlets: list[tuple[object, str, Callable[..., object]]] = [
            (sys.stdout, "write", lambda text: self._write("stdout", text)),
            (sys.stderr, "write", lambda text: self._write("stderr", text)),
            (shell.display_pub, "publish", self._publish),
            (shell.display_pub, "clear_output", self._clear),
            (shell.displayhook, "write_format_data", self._show_value),
            (shell, "_showtraceback", self._show_error),
        ]
        with ExitStack() as stack:
            for owner, name, ours in outlets:
                stack.enter_context(replaced(owner, name, self._or_widget(getattr(owner, name), ours)))
            stack.enter_context(replaced(shell, "ask_exit", sys.exit))
            stack.callback(setattr, NestedCell, "is_running", NestedCell.is_running)
            NestedCell.is_running = True
            yield

    def _or_widget(self, original: Callable[..., object], ours: Callable[..., object]) -> Any:
        """Inside `with ipywidgets.Output()`, the page must get the output to put it in that widget."""
        return lambda *args, **kw: (original if is_in_output_widget(self._request) else ours)(*args, **kw)

    def _add(self, output_type: str, **fields: Any) -> None:
        if self._clears_next:
            self._clear()
        self._outputs.append({"output_type": output_type, **fields})

    def _write(self, name: str, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if text:
            if self._clears_next or not self._outputs or self._outputs[-1].get("name") != name:
                self._add("stream", name=name, text=Clip(MAX_STREAM))
            self._outputs[-1]["text"].add(text)
            self._on_text(text)
        return len(text)

    def _publish(self, data: Json, metadata: Json | None = None, **options: Any) -> None:
        id = (options.get("transient") or {}).get("display_id")
        for output in self._outputs if id else ():
            if output.get("id") == id:
                output.update(data=data, metadata=metadata or {})
        if not options.get("update"):
            self._add("display_data", data=data, metadata=metadata or {}, id=id)

    def _clear(self, wait: bool = False) -> None:
        self._clears_next = wait
        if not wait:
            self._outputs.clear()

    def _show_value(self, data: Json, metadata: Json | None = None) -> None:
        self._add("execute_result", data=data, metadata=metadata or {}, execution_count=self.count)

    def _show_error(self, kind: type, error: BaseException, lines: list[str]) -> None:
        self._add("error", ename=kind.__name__, evalue=str(error), traceback=lines)


@contextmanager
def counting_on(shell: Any) -> Iterator[None]:
    """Inside, the shell's count is the next free one."""
    outer = shell.displayhook.exec_result
    behind = outer is not None and _counts_at_its_end(shell, outer)
    shell.execution_count += behind
    try:
        yield
    finally:
        shell.execution_count -= behind
        shell.displayhook.exec_result = outer


@lru_cache(maxsize=1)
def _counts_at_its_end(shell: Any, outer: Any) -> bool:
    """As older IPythons do. It shows only before the first cell has run inside `outer`."""
    return bool(outer.info.store_history and outer.execution_count == shell.execution_count)
