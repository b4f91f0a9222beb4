"""`kaji-nb doctor`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kaji_nb.cli import Commands


def add_commands(commands: Commands) -> None:
    about = "check the installation, and try the model with one small tool turn"
    doctor = commands.add_parser("doctor", help=about, description=about.capitalize() + ".")
    doctor.add_argument("-m", "--model", metavar="SPEC", help="default: KAJI_MODEL, else as %%%%kaji chooses")
    doctor.set_defaults(run=_doctor)


def _doctor(options: argparse.Namespace) -> bool:
    from kaji_nb.doctor import examine

    return examine(options.model)
