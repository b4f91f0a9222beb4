"""`kaji_nb.execute` in a cell: the call gets a card, and its approval the same buttons."""

from dataclasses import replace

from kaji_nb.events.extensions import Notice
from kaji_nb.notebook.config.prompts import FULL
from kaji_nb.notebook.display.runner import Stage
from kaji_nb.notebook.kernel.question_queue import Grants
from kaji_nb.notebook.state.kernel_state import Notebook
from kaji_nb.runtime.boundary import Action, Boundary, Execution
from kaji_nb.runtime.cancellation import Cancellation


def execute_on_stage(
    notebook: Notebook, boundary: Boundary, action: Action, cancellation: Cancellation
) -> Execution:
    grants = Grants(notebook.settings.resolved()["allow"], notebook.thread(notebook.session()).always)
    session = boundary.sessions.open(boundary.session, boundary.limits).session
    stage = Stage(notebook.shell, session, grants, cancellation)
    boundary.approver = boundary.approver or stage.desk
    action = replace(action, tool=notebook.toolbox.in_kernel(action.tool, stage.main, FULL.result_characters))

    async def work() -> Execution:
        execution = await boundary.execute(action, cancellation)
        if execution.repeated:
            text = f"It did not run again: this is the recorded outcome for the key {action.key!r}."
            session.append(Notice(text=text, turn_id=execution.events[-1].turn_id))
        return execution

    try:
        return stage.run(work)
    finally:
        notebook.trail.forget(session.id)  # There is no turn to undo.
