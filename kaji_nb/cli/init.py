"""`kaji-nb init`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from kaji_nb.core.errors import usage

if TYPE_CHECKING:
    from kaji_nb.cli import Commands


def add_commands(commands: Commands) -> None:
    about = "write the tutorials to a folder, overwriting nothing"
    parser = commands.add_parser("init", help=about, description=about.capitalize() + ".")
    parser.add_argument("folder", metavar="DIR", nargs="?", type=Path, default=Path())
    parser.set_defaults(run=_write_tutorials)


def _write_tutorials(options: argparse.Namespace) -> bool:
    package = Path(__file__).parent.parent
    tutorials = package / "tutorials" if (package / "tutorials").is_dir() else package.parent / "notebooks"
    for source in sorted(tutorials.rglob("*")):
        name = source.relative_to(tutorials)
        if source.is_file() and not any(part.startswith((".", "__")) for part in name.parts):
            print("wrote" if _copied(source, options.folder / name) else "kept ", options.folder / name)
    print(f"Start with: jupyter lab {options.folder / 'quickstart.ipynb'}")
    return True


def _copied(source: Path, target: Path) -> bool:
    if target.exists() or target.is_symlink():
        return False
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as file:
            file.write(source.read_bytes())
    except OSError as error:
        message = f"{target} cannot be written: {error.strerror}"
        raise usage(message, "Name a folder that you can write to.") from None
    return True
