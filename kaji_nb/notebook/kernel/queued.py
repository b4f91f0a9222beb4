"""Run All sends every cell before the first has run. This changes the requests that still wait."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any


class QueuedRequests:
    """Stands before the kernel's handler of execute requests. Both tables go by a request's id."""

    def __init__(self, kernel: Any) -> None:
        self.code: dict[str, str] = {}
        """What runs in place of the code that was sent."""
        self.afterwards: dict[str, Callable[[], None]] = {}
        """What is done once the request has succeeded."""
        self._shell, self._handle = kernel.shell, kernel.shell_handlers["execute_request"]
        kernel.shell_handlers["execute_request"] = self._execute

    async def _execute(self, stream: Any, identities: Any, message: dict[str, Any]) -> None:
        id, content = message["header"]["msg_id"], message["content"]
        content["code"] = self.code.pop(id, content.get("code"))
        if inspect.isawaitable(handling := self._handle(stream, identities, message)):
            await handling
        if (afterwards := self.afterwards.pop(id, None)) and self._shell.last_execution_succeeded:
            afterwards()


queued_requests = cache(QueuedRequests)
