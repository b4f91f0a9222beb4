import sys
from importlib import import_module
from types import SimpleNamespace

from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.values import kinds
from kaji_nb.notebook.values.snapshot import copier_of
from kaji_nb.notebook.values.summaries import in_a_line, in_full


class GridAdapter(kinds.Adapter):
    def schema(self, value, room, columns):
        return f"Grid, {len(value.cells)} cells"

    def summary(self, value, room, secrets):
        return [self.schema(value, room, 0), f"Cells: {value.cells}"]


def test_a_new_library_takes_one_module_and_one_line(monkeypatch):
    module = SimpleNamespace(CLASSES={"toy.Grid": GridAdapter()})
    monkeypatch.setitem(sys.modules, "kaji_nb.notebook.values.adapters.toy", module)
    monkeypatch.setitem(kinds.ADAPTERS, "toy", "toy")
    grid = type("Subclass", (type("Grid", (), {"__module__": "toy.core", "cells": [4, 7]}),), {})()
    assert in_a_line("grid", grid, 100, Secrets(), values=True) == "Grid, 2 cells"
    assert in_full("grid", grid, 100, Secrets(), values=True) == "Grid, 2 cells\nCells: [4, 7]"
    assert in_full("grid", grid, 100, Secrets(), values=False) == "Grid, 2 cells"
    assert copier_of(grid) is None


def test_each_listed_library_has_classes_in_its_module():
    for library, module in kinds.ADAPTERS.items():
        names = import_module(f"kaji_nb.notebook.values.adapters.{module}").CLASSES
        assert any(name.startswith(f"{library}.") for name in names)
