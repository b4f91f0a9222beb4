"""`%kaji_fix`: a turn about the last error."""

from typing import Any

from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.turn.options import TurnOptions
from kaji_nb.notebook.turn.run import run_turn


def fix(kernel: KernelState, hint: str, **options: Any) -> None:
    prompt = f"Fix the cell that failed. {hint}".strip()
    run_turn(kernel, TurnOptions(prompt, cell=not options.get("write"), fix=True, **options))
