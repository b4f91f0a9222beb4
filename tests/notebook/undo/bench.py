"""Undo's machinery around a plain namespace, with no kernel."""

from types import SimpleNamespace

from IPython.core.inputtransformer2 import TransformerManager

from kaji_nb.notebook.undo.history import UndoHistory
from kaji_nb.notebook.undo.mentions import named_in_code
from kaji_nb.notebook.undo.take_back import take_back
from kaji_nb.notebook.undo.watch import TurnChanges

SETUP = """
import collections, dataclasses, io, sqlite3, numpy as np, pandas as pd, polars as pl
@dataclasses.dataclass
class Config:
    sizes: list
class Model:
    def fit(self): self.coef_ = [1]
class Estimator(Model):
    get_params = None
    def __init__(self, *steps): self.steps, self._weights = steps, np.zeros(1)
    def partial_fit(self): self._weights += 1; [step.fit() for step in self.steps]
    def __repr__(self): return repr(vars(self))
"""


class Bench:
    def __init__(self, setup, budget=10**9):
        self.names = {"__name__": "__main__"}
        transform = TransformerManager().transform_cell
        self.shell = SimpleNamespace(
            user_ns=self.names, user_global_ns=self.names, user_ns_hidden={}, transform_cell=transform
        )
        self.turns = {}
        self.undo_history = UndoHistory(self.shell, lambda: budget)
        self.user(SETUP + setup)

    def user(self, code):
        exec(code, self.names)

    def call(self, code, turn="t"):
        self.logged = logged = {"changes": (), "files": (), "not_kept": ()}
        output = SimpleNamespace(log=lambda kind, **fields: logged.update(fields))
        context = SimpleNamespace(_output=output)
        history, changes = self.undo_history, self.turns.setdefault(turn, TurnChanges())
        with history.recording(changes), history.watching(context, named_in_code(self.shell, code)):
            self.user(code)
        return "; ".join(logged["changes"] + logged["files"])

    def changes(self, turn="t"):
        return self.turns[turn].changes

    def undo(self, turn="t"):
        changes = self.changes(turn).values()
        assert not any(change.lost or change.disturbed() for change in changes)
        assert not take_back(changes).not_restored

    def take_back(self, turn="t"):
        return " ".join(take_back(self.changes(turn).values()).lines())

    def warning(self, code):
        return self.undo_history.warning(named_in_code(self.shell, code))

    @property
    def not_kept(self):
        return " ".join(self.logged["not_kept"])
