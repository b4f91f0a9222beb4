"""Figures, each beside its target."""

import os
import platform
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    work: str
    figure: float
    limit: float
    unit: str = "×"

    @property
    def is_met(self) -> bool:
        return self.figure <= self.limit

    def __str__(self) -> str:
        figure, target = f"{self.figure:.3g} {self.unit}", f"at most {self.limit:g} {self.unit}"
        return f"{self.work:68}{figure:>13}   {target:21}{'met' if self.is_met else 'MISSED'}"


def show(title: str, figures: dict[str, float]) -> None:
    print(f"\n{title}", flush=True)
    for name, figure in figures.items():
        print(f"  {name:44}{figure:>12,.2f}", flush=True)


def machine() -> str:
    load = f", load {os.getloadavg()[0]:.1f}" if hasattr(os, "getloadavg") else ""
    return f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores{load}"
