"""The built JupyterLab extension. `make extension` runs this, to note what it was built from."""

import hashlib
from pathlib import Path

LAB = Path(__file__).parents[2] / "widgets/lab"
BUNDLE = LAB / "bundle"
STAMP = LAB / "bundle.sha256"


def digest(folder, *patterns):
    """The same whichever line endings git has checked out."""
    total = hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file()):
        total.update(path.relative_to(folder).as_posix().encode() + path.read_bytes().replace(b"\r\n", b"\n"))
    return total.hexdigest()


def stamp():
    return f"{digest(LAB, 'src/**/*', 'style/**/*', '*.json')} sources\n{digest(BUNDLE, '**/*')} bundle\n"


if __name__ == "__main__":
    STAMP.write_text(stamp())
