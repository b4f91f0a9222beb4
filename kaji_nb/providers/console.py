"""Consent and progress outside a card."""

import sys
from typing import Any

import anyio


class ConsoleSetup:
    """Asks on standard input, and draws a progress bar."""

    def __init__(self) -> None:
        self._bar: Any = None

    async def confirm(self, question: str, *, unattended: bool = False) -> bool:
        if not (sys.stdin and sys.stdin.isatty()):
            if unattended:
                print(f"{question} Nobody can answer here, so going ahead.", file=sys.stderr)
            return unattended
        answer = await anyio.to_thread.run_sync(input, f"{question} [y/N] ", abandon_on_cancel=True)
        return answer.strip().lower() in ("y", "yes")

    async def inquire(self, question: str) -> str | None:
        if not (sys.stdin and sys.stdin.isatty()):
            return None
        return await anyio.to_thread.run_sync(input, f"{question}\n> ", abandon_on_cancel=True) or None

    def progress(self, label: str, done: int, total: int) -> None:
        from tqdm import tqdm

        if self._bar is None or self._bar.desc != label:
            self.close()
            style = None if total else "{desc}…"
            self._bar = tqdm(
                desc=label,
                total=total,
                initial=done,
                unit="B",
                unit_scale=True,
                bar_format=style,
                leave=False,
            )
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
