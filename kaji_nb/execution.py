"""`execute`: one tool call behind the checks of an agent's calls, with no model."""

import sys
from collections.abc import Mapping
from typing import Any

from kaji_nb.runtime import portal
from kaji_nb.runtime.action import Action, Execution
from kaji_nb.runtime.approval import Approver
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.ledger import Ledger
from kaji_nb.runtime.pipeline import Authorizer
from kaji_nb.runtime.tools import Tool


def execute(
    tool: Tool,
    arguments: Mapping[str, Any],
    *,
    principal: str,
    key: str,
    authorize: Authorizer | None = None,
    approve: Approver | None = None,
    ledger: Ledger | None = None,
    timeout: float | None = None,
    cancellation: Cancellation | None = None,
) -> Execution:
    """Run `tool` at most once for `key`. A repeat gets the recorded outcome, whatever that was.

    It blocks, and also works while an event loop runs. Bad input raises `KajiError`; all else is a status.

    Args:
        principal: Whom the call acts for.
        key: Names this one action, such as `"refund-order-17"`.
        authorize: A function of the principal and the arguments. Anything but True denies.
        approve: Decides on a tool above risk `read`, as for `Agent`. In a notebook, buttons do by default.
        ledger: By default, a private file in the user's data folder.
        timeout: Seconds for the whole, approval included.
    """
    cancellation = cancellation or Cancellation()
    action = Action(tool, arguments, principal, key, authorize, timeout, approve, ledger, cancellation)
    if "IPython" in sys.modules:
        from kaji_nb.notebook.extension import free_notebook

        if notebook := free_notebook():
            from kaji_nb.notebook.commands.executions import execute_with_card

            return execute_with_card(notebook, action)
    return portal.run(action.run, action.cancellation)


async def execute_async(
    tool: Tool,
    arguments: Mapping[str, Any],
    *,
    principal: str,
    key: str,
    authorize: Authorizer | None = None,
    approve: Approver | None = None,
    ledger: Ledger | None = None,
    timeout: float | None = None,
    cancellation: Cancellation | None = None,
) -> Execution:
    """`execute`, on the caller's event loop. It shows no card, so it asks only `approve`."""
    cancellation = cancellation or Cancellation()
    action = Action(tool, arguments, principal, key, authorize, timeout, approve, ledger, cancellation)
    return await action.run()
