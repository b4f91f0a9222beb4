"""`kaji_nb.execute` in a cell: the call gets a card, and its approval the same buttons."""

from kaji_nb.events.extensions import Notice
from kaji_nb.events.session import Session
from kaji_nb.notebook.config.prompts import FULL
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.kernel.question_queue import Grants
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.undo.watch import TurnChanges
from kaji_nb.runtime.action import Action, Execution


def execute_with_card(kernel: KernelState, action: Action) -> Execution:
    grants = Grants(kernel.settings.resolved()["allow"], kernel.session().always)
    session = Session("executions")
    runner = ForegroundRunner(kernel.shell, session, grants, action.cancellation)
    action.approver = action.approver or runner.questions
    action.tool = kernel.toolbox.in_kernel(action.tool, runner.main, FULL.result_characters)

    async def work() -> Execution:
        execution = await action.run(session)
        if execution.repeated:
            text = f"It did not run again: this is the recorded outcome for the key {action.key!r}."
            session.append(Notice(text=text, turn_id=execution.events[-1].turn_id))
        return execution

    with kernel.undo_history.recording(TurnChanges()):  # There is no turn to undo.
        return runner.run(work)
