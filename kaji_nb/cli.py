"""The `kaji-nb` command."""

import argparse
import os
from collections.abc import Sequence
from importlib.metadata import version


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="kaji-nb", description="An agent that lives in your Jupyter kernel."
    )
    parser.add_argument("--version", action="version", version=f"kaji-nb {version('kaji-nb')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    about = "check the installation, and try the model with one small tool turn"
    doctor = commands.add_parser("doctor", help=about, description=about.capitalize() + ".")
    doctor.add_argument("-m", "--model", metavar="SPEC", help="default: KAJI_MODEL, else as %%%%kaji chooses")
    doctor.set_defaults(run=_doctor)

    options = parser.parse_args(argv)
    try:
        return 0 if options.run(options) else 1
    except KeyboardInterrupt:
        return 130


def _doctor(options: argparse.Namespace) -> bool:
    from kaji_nb.doctor import examine

    return examine(options.model or os.environ.get("KAJI_MODEL"))
