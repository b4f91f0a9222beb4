"""The `kaji-nb` command. Each module here adds its commands through `add_commands`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules
from typing import TYPE_CHECKING, TypeAlias

from kaji_nb.core.errors import KajiError

if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("kaji-nb", description="An agent that lives in your Jupyter kernel.")
    parser.add_argument("--version", action="version", version=f"kaji-nb {version('kaji-nb')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}").add_commands(commands)
    options = parser.parse_args(argv)
    try:
        return 0 if options.run(options) else 1
    except KajiError as error:
        print(f"kaji-nb: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
