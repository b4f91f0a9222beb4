"""What the user has run."""

from typing import Any, NamedTuple


class Failure(NamedTuple):
    source: str
    traceback: str


class Activity:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self._failure: Failure | None = None

    def install(self) -> None:
        self.shell.events.register("post_run_cell", self._ran)

    def uninstall(self) -> None:
        self.shell.events.unregister("post_run_cell", self._ran)

    def last_failure(self) -> Failure | None:
        return self._failure

    def _ran(self, result: Any) -> None:
        error = result and (result.error_before_exec or result.error_in_exec)
        if isinstance(error, Exception) and type(error).__name__ != "KajiError":
            self._failure = Failure(result.info.raw_cell, f"{type(error).__name__}: {error}")
