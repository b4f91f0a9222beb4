"""Large imports, which are most of what a first answer costs."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def large_import() -> Iterator[None]:
    """It makes many objects and little garbage, so the collector would waste a tenth of its time."""
    was_collecting, modules = gc.isenabled(), len(sys.modules)
    if was_collecting:
        gc.disable()
    try:
        yield
    finally:
        # The pair makes the new objects old without a scan, but would also thaw what the user has frozen.
        if len(sys.modules) > modules and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if was_collecting:
            gc.enable()
