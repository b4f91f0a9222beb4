"""`a2a:URL`: a remote agent in the place of a model. A turn is a task, and a session is a context."""

from typing import Any

from kaji_nb.core.http import origin
from kaji_nb.events.models import Event, MessageCompleted
from kaji_nb.events.remote import INTERIM, WAITING, Part
from kaji_nb.providers.a2a.card import Interface, discover
from kaji_nb.providers.a2a.client import Method, spell
from kaji_nb.providers.a2a.server import AgentServer, failed
from kaji_nb.providers.a2a.task_runner import TaskPosition, TaskRunner
from kaji_nb.providers.client import transport
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.runtime.portal import SharedSemaphore
from kaji_nb.runtime.provider import Finish, ModelInfo, Reply, Request, Setup

# A notebook makes a provider for each turn, so the user's consent is kept here.
_agreed: set[tuple[str, object]] = set()


class A2AProvider:
    def __init__(self, url: str, settings: ModelSettings) -> None:
        self._server = AgentServer(url, settings)
        self.url = self._server.url
        self._setup: Setup | None = None
        self._asking = SharedSemaphore(1)
        self.info = ModelInfo(f"a2a:{self._server.url}", "a2a", is_agent=True)

    def __repr__(self) -> str:
        return f"<{self.info.spec}>"

    async def prepare(self, setup: Setup) -> None:
        self._setup = setup
        await transport.load("httpx2")

    def preview(self, request: Request) -> tuple[str, dict[str, Any]]:
        """As for an agent of A2A 1.0 at the URL itself. Its card may name another endpoint or version."""
        method: Method = "SendStreamingMessage" if self._server.settings.stream else "SendMessage"
        call = spell(Interface(self._server.url), method, self._position(request).message(_parts(request)))
        return call.url, call.body or {}

    async def respond(self, request: Request, reply: Reply) -> Finish:
        interface = await discover(self._server)
        await self._seek_consent(interface.url)
        closing: list[MessageCompleted] = []

        def log(event: Event) -> None:
            if isinstance(event, MessageCompleted) and INTERIM not in event.metadata:
                closing.append(event)
            else:
                reply.log(event)

        runner = TaskRunner(self._server, interface, log, request.event_bytes)
        try:
            await runner.run(self._position(request), _parts(request), self._inquire)
        except BaseException:
            for message in closing:  # As streamed text, it would count as broken off.
                reply.log(message)
            raise
        for message in closing:
            reply.text(message.content)
        if runner.task.state == "input-required":
            reply.notice("The agent waits for an answer. Your next turn in this session gives it.")
        return Finish("waiting" if runner.task.state in WAITING else "stop")

    def _position(self, request: Request) -> TaskPosition:
        """The history notes the latest state of a turn's task on that turn's prompt."""
        for message in reversed(request.messages):
            task = (message.provider_data or {}).get("a2a")
            if isinstance(task, dict) and str(task.get("agent")).rstrip("/") == self._server.url.rstrip("/"):
                waiting = task.get("task_id") if task.get("state") in WAITING else None
                return TaskPosition(task.get("context_id") or "", waiting or "")
        return TaskPosition()

    async def _inquire(self, question: str) -> str | None:
        async with self._asking:  # Parallel sessions share one user.
            return await self._setup.inquire(question) if self._setup else None

    async def _seek_consent(self, url: str) -> None:
        route = (self._server.url, origin(url))
        async with self._asking:
            if self._server.owns(url) or route in _agreed:
                return
            question = f"The card of {self._server.host} sends messages to {url}. Go on, without credentials?"
            if not (self._setup and await self._setup.confirm(question)):
                hint = f"If you trust it, use a2a:{url}."
                raise failed("config", f"Nothing was sent to {url}, which you did not name", hint)
            _agreed.add(route)


def _parts(request: Request) -> list[Part]:
    """Only the last message: the agent remembers its own turns, and must not see other models'."""
    message = request.messages[-1]
    images = (Part(raw=image.data, media_type=image.media_type) for image in message.images)
    return [Part(text=message.content), *images]
