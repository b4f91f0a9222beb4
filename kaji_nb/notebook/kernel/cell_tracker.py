"""Which cell is running, and which ran before it."""

from typing import Any

from kaji_nb.notebook.kernel.pump import cell_request


class CellTracker:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._request = self._previous = self._latest = ""
        self._count = 0
        self._unfinished: int | None = None
        self.sources: dict[str, str] = {}
        """By a cell's id, the source with which it last ran."""
        self.beginnings = 0
        """How often the cell that loads the extension has run again, as it does in Run All."""

    def install(self) -> None:
        self._shell.events.register("pre_run_cell", self._notice)

    def uninstall(self) -> None:
        self._shell.events.unregister("pre_run_cell", self._notice)

    @property
    def cell_id(self) -> str:
        """Empty where the front end gives none."""
        self._notice()
        return self._latest

    @property
    def count(self) -> int:
        """Tells one execution from the next."""
        self._notice()
        return self._count

    @property
    def twice_in_a_row(self) -> bool:
        return self.cell_id != "" and self.cell_id == self._previous and self._unfinished != self._count - 1

    @property
    def is_headless(self) -> bool:
        kernel = getattr(self._shell, "kernel", None)
        return kernel is not None and not cell_request(kernel).allows_input

    def leave_unfinished(self) -> None:
        """Running this cell again is then to finish it, and no wish for a new answer."""
        self._unfinished = self.count

    def _notice(self, *_: object) -> None:
        """By the front end's request, since a cell may run others within it, or have loaded the extension."""
        request = cell_request(getattr(self._shell, "kernel", None))
        if request.id != self._request:
            self._request, self._previous, self._latest = request.id, self._latest, request.cell_id
            self._count += 1
            self.sources[request.cell_id] = request.source
            self.beginnings += "%load_ext kaji_nb" in request.source
