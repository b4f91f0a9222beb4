"""How much of the package a reader must open to follow one turn: `python -m benchmarks.footprint`."""

import tempfile
from pathlib import Path

from tests.support.kernel import Kernel, start_kernel
from tests.support.vendor import Call, Vendor

PACKAGE = Path(__file__).parent.parent / "kaji_nb"

_TRACE = """\
import sys, threading
_files = set()
def _trace(frame, event, argument):
    _files.add(frame.f_code.co_filename)
threading.settrace(_trace)
sys.settrace(_trace)
%load_ext kaji_nb
prices = [1, 2, 3]
"""


def files_of_a_warm_turn(kernel: Kernel, vendor: Vendor) -> list[str]:
    """Those whose code runs, on any thread, in a second turn with one approved call and a live card."""
    kernel.run(_TRACE)
    for number in (1, 2):
        vendor.answer(Call("run_python", {"code": "total = sum(prices)\nprint(total)"}))
        vendor.answer("The total is 6.")
        kernel.run("_files.clear()")
        cell = kernel.start(f"%%kaji\nAdd up `prices`, take {number}.", cell_id=f"cell-{number}")
        kernel.click(cell, "approve")
        assert kernel.finish(cell).status == "ok", cell.error
    paths = map(Path, kernel.value("list(_files)"))
    return sorted(str(path.relative_to(PACKAGE)) for path in paths if path.is_relative_to(PACKAGE))


def main() -> None:
    with Vendor() as vendor, tempfile.TemporaryDirectory() as folder:
        environment = {
            "KAJI_MODEL": "openai-chat:gpt-5.4-mini",
            "KAJI_DATA_DIR": folder,
            "JPY_SESSION_NAME": str(Path(folder, "book.ipynb")),
        }
        with start_kernel(vendor.env | environment, folder) as kernel:
            touched = files_of_a_warm_turn(kernel, vendor)
    sources = list(PACKAGE.rglob("*.py"))
    lines = sum(source.read_text(encoding="utf-8").count("\n") for source in sources)
    print("\n".join(touched))
    print(f"One turn runs code in {len(touched)} of {len(sources)} files. They hold {lines:,} lines in all.")


if __name__ == "__main__":
    main()
