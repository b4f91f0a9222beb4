"""`kaji-nb init`."""

from pathlib import Path

from kaji_nb.core.errors import usage
from kaji_nb.core.files import write_whole


def write_tutorials(folder: Path) -> None:
    package = Path(__file__).parent.parent
    tutorials = package / "tutorials" if (package / "tutorials").is_dir() else package.parent / "notebooks"
    for source in sorted(tutorials.rglob("*")):
        name = source.relative_to(tutorials)
        if source.is_file() and not any(part.startswith((".", "__")) for part in name.parts):
            print("wrote" if _copied(source, folder / name) else "kept ", folder / name)
    print(f"Start with: jupyter lab {folder / 'quickstart.ipynb'}")


def _copied(source: Path, target: Path) -> bool:
    if target.exists() or target.is_symlink():
        return False
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_whole(target, source.read_bytes())
    except OSError as error:
        message = f"{target} cannot be written: {error.strerror}"
        raise usage(message, "Name a folder that you can write to.") from None
    return True
