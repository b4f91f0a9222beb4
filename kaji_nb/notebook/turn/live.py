"""A turn that asks the model."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from kaji_nb.core.errors import KajiError
from kaji_nb.events.extensions import Notice
from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import Record, can_replay
from kaji_nb.notebook.document.file import saved_markdown
from kaji_nb.notebook.turn.prompt_context import Attachment
from kaji_nb.notebook.turn.staged import StagedTurn
from kaji_nb.runtime.loop import Runtime
from kaji_nb.runtime.provider import Message
from kaji_nb.transcript.fold import Transcript

PAGE_PATIENCE = 1.0
"""Seconds to wait for the page to tell its Markdown cells, before the saved ones are used."""


class LiveTurn(StagedTurn):
    def run(self) -> Turn:
        self.notebook.tapes.warn_if_headless(self.wish.live)
        turn = super().run()
        if names := list(dict.fromkeys(self.runner.questions.unanswered)):
            raise KajiError(
                "APPROVAL_UNAVAILABLE",
                f"{', '.join(names)} did not run, because nobody can approve it here",
                hint=f"To let it run unasked, add --allow {names[0]}, or set KAJI_ALLOW={','.join(names)}.",
            )
        return turn

    async def work(self) -> Turn:
        questions = self.runner.questions
        markdown: Sequence[str] = ()
        released: list[Attachment] = []
        with self.runner.cancellation.scope():
            await self.plan.provider.prepare(questions)
            questions.underway = None
            released = [
                each for each in self.preamble.attachments if each.guarded and await self._may_send(each)
            ]
            markdown = await self._markdown() if self.preamble.wants_markdown else ()
        release = None if self.plan.shares_values else questions.release
        runtime = Runtime(**self.plan.runtime_fields(self.runner.main), approver=questions, release=release)
        return await self.converse(
            runtime, [*self._introduction(), *self._withheld(released)], markdown, released
        )

    def seal(self, turn: Turn, transcript: Transcript) -> Record | None:
        if not can_replay(turn):
            return None
        self.notebook.tapes.keep(record := Record.of(turn), self.place)
        return record

    async def _may_send(self, attachment: Attachment) -> bool:
        if await self.runner.questions.release(
            Message("user", attachment.event.text, attachment.event.images)
        ):
            return True
        if attachment.stand_in is None:
            message = f"Nothing was sent, as {attachment.name} was not released"
            raise KajiError("APPROVAL_REJECTED", message, hint="Release it, or set Kaji.share to 'all'.")
        return False

    def _withheld(self, released: Sequence[Attachment]) -> list[Notice]:
        held = (each for each in self.preamble.attachments if each.guarded and each not in released)
        return [Notice(text=f"The values of {each.name} were not sent to the model.") for each in held]

    async def _markdown(self) -> Sequence[str]:
        if (told := self.runner.view.markdown) is not None:
            with suppress(TimeoutError):
                cells = await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(told)), PAGE_PATIENCE)
                if cells is not None:
                    return cells
        return saved_markdown(self.notebook.shell, self.notebook.runs.cell_id, self.key.prompt)

    def _introduction(self) -> list[Notice]:
        info = self.plan.provider.info
        chosen = (
            ""
            if self.plan.settings["model"]
            else f"No model is set, so this uses {info.spec} on {info.host}."
        )
        text = "" if info.spec in self.notebook.introduced else f"{chosen} {info.note}".strip()
        self.notebook.introduced.add(info.spec)
        return [Notice(text=text)] if text else []
