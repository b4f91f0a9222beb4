"""A remote agent as a tool of the local one."""

import base64
import re
from contextlib import suppress
from typing import Any

import anyio

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.http import MAX_MESSAGE_BYTES
from kaji_nb.events import remote
from kaji_nb.events.extensions import IMAGE_TYPES, Notice
from kaji_nb.events.models import Event
from kaji_nb.providers.a2a.card import discover
from kaji_nb.providers.a2a.server import AgentServer, failed
from kaji_nb.providers.a2a.task_runner import TaskPosition, TaskRunner
from kaji_nb.providers.client import transport
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.providers.wire.base import present
from kaji_nb.runtime import portal
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.tools import Tool, ToolContext, ToolError, tool

DESCRIPTION_TIMEOUT = 3
_USAGE = (
    "It sees only the messages that you send it, and remembers them. "
    "If its state is input-required, your next message answers its question."
)


def remote_agent(url: str, *, name: str | None = None, token: str | None = None) -> Tool:
    """Make the A2A agent at `url` a tool, of the risk `external_effect`.

    Its card describes it to the model. An agent that is down makes a tool all the same, so that a recorded
    notebook still runs.

    Args:
        name: The tool's name. By default it is made from the URL.
        token: A bearer token, which goes only to the origin of `url`. By default, `A2A_TOKEN`.
    """
    if not isinstance(token, str | None):
        raise usage(f"`token` cannot be a {type(token).__name__}", "Give a string.")
    server = AgentServer(url, ModelSettings(), token)
    positions: dict[str, TaskPosition] = {}

    async def ask(message: str, context: ToolContext) -> dict[str, Any]:
        """Send a message.

        Args:
            message: All that the agent needs to know, in plain words.
        """
        events: list[Event] = []

        def log(event: Event) -> None:
            if not event.fragment:
                events.append(event)
            context.write(_progress(event))

        runner = None
        try:
            interface = await discover(server)
            if not server.owns(interface.url):
                hint = "If the user trusts it, they can make the tool with that URL."
                raise failed("config", f"The agent's card sends messages to {interface.url}", hint)
            runner = TaskRunner(server, interface, log, MAX_MESSAGE_BYTES)
            await runner.run(
                positions.get(context.session_id, TaskPosition()), [remote.Part(text=message)], None
            )
        except KajiError as error:
            raise ToolError(str(error), retryable=False, outcome="unknown" if runner else "failed") from None
        finally:
            if runner:
                positions[context.session_id] = runner.position
        made = [_reported(artifact, context) for artifact in remote.artifacts(events)]
        text = runner.task.question or ("" if made else runner.task.text)
        return {"state": runner.task.state, "text": text, "artifacts": made}

    async def describe() -> str:
        await transport.load("httpx2")
        with suppress(KajiError), anyio.move_on_after(DESCRIPTION_TIMEOUT):
            return (await discover(server)).about
        return ""

    about = portal.run(describe, Cancellation())
    description = "\n".join(filter(None, [f"Ask the remote agent at {server.host}. {_USAGE}", about]))
    name = name or "ask_" + re.sub(r"[^A-Za-z0-9]+", "_", re.split(r"//|\?", server.url)[1]).strip("_")[:60]
    return tool(risk="external_effect", name=name, description=description)(ask)


def _progress(event: Event) -> str:
    if isinstance(event, remote.TaskUpdated | remote.TaskProgressed) and event.state == "working":
        return "".join(f"{part.text}\n" for part in event.parts if part.text)
    return f"{event.text}\n" if isinstance(event, Notice) else ""


def _reported(artifact: remote.Artifact, context: ToolContext) -> dict[str, Any]:
    """Pictures are displayed, and files of text are read out."""
    files = []
    for file in artifact.files:
        facts: dict[str, Any] = {"name": file.name, "media_type": file.media_type, "url": file.url}
        if file.content is not None and file.media_type in IMAGE_TYPES:
            context.display(
                {file.media_type: base64.b64encode(file.content).decode(), "text/plain": file.name}
            )
        elif file.content is not None:
            facts["bytes"] = len(file.content)
            with suppress(UnicodeDecodeError):
                facts["text"] = file.content.decode()
        files.append(present(facts))
    report = {"name": artifact.name or artifact.id, "text": artifact.text or None, "data": artifact.data}
    return present(report | {"files": files or None})
