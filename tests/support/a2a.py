"""A real a2a-sdk server on loopback. Each test gives it a script, and may put faults in front of it."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from tests.support.waiting import until


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict

    @property
    def method(self):
        return self.body.get("method")

    @property
    def message(self):
        return self.body.get("params", self.body).get("message")


class Job:
    """What a script does with one message. Parts are strings, or dicts in the JSON of A2A 1.0."""

    def __init__(self, context, queue):
        from a2a.server.tasks import TaskUpdater

        self.context, self.queue, self.text = context, queue, context.get_user_input()
        self.is_new = context.current_task is None
        self._updater = TaskUpdater(queue, context.task_id, context.context_id)
        self._has_task = not self.is_new

    async def status(self, state, *parts):
        from a2a.types import TaskState

        await self._begin()
        message = self._updater.new_agent_message(_parts(parts)) if parts else None
        await self._updater.update_status(TaskState.Value(f"TASK_STATE_{state.upper()}"), message)

    async def artifact(self, id, *parts, **options):
        await self._begin()
        await self._updater.add_artifact(_parts(parts), artifact_id=id, **options)

    async def say(self, *parts):
        """Answer with a lone message, and no task."""
        message = self._updater.new_agent_message(_parts(parts))
        message.ClearField("task_id")
        await self.queue.enqueue_event(message)

    async def until(self, condition):
        while not condition():
            await asyncio.sleep(0.01)

    async def _begin(self):
        from a2a.helpers import new_task_from_user_message

        if not self._has_task:
            self._has_task = True
            await self.queue.enqueue_event(new_task_from_user_message(self.context.message))


def _parts(parts):
    from a2a.types import Part
    from google.protobuf.json_format import ParseDict

    return [ParseDict({"text": part} if isinstance(part, str) else part, Part()) for part in parts]


class Remote:
    def __init__(self, url):
        self.url, self.spec = url, f"a2a:{url}"
        self._loop = None
        self.reset()

    def close(self):
        """Left to the garbage collector, the SDK's tasks can deadlock whichever thread collects them."""
        if loop := self._loop:
            self._loop = None
            asyncio.run_coroutine_threadsafe(self._handler.aclose(), loop).result(30)

    def reset(self):
        from a2a.server.agent_execution import AgentExecutor
        from a2a.server.request_handlers import DefaultRequestHandler
        from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
        from a2a.server.tasks import InMemoryTaskStore
        from a2a.types import AgentCapabilities, AgentCard
        from starlette.applications import Starlette

        self.close()
        remote = self

        class Executor(AgentExecutor):
            async def execute(self, context, event_queue):
                await remote.script(Job(context, event_queue))

            async def cancel(self, context, event_queue):
                remote.cancelled.append(context.task_id)
                await Job(context, event_queue).status("canceled")

        self.script = lambda job: job.status("completed", f"You said: {job.text}")
        self.seen, self.cancelled = [], []
        self.card = {
            "name": "Tester",
            "description": "Runs test suites.",
            "supportedInterfaces": [self.interface()],
            "capabilities": {"streaming": True},
        }
        self.intercept = lambda seen: None
        """Gives the status, the body and perhaps the headers of a reply that takes the SDK's place."""
        self.drops = []
        """For each of the next streams, after how many events its connection is cut."""
        self.sdk_card = AgentCard(name="Tester", capabilities=AgentCapabilities(streaming=True))
        handler = self._handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), self.sdk_card)
        rpc = create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True)
        self._app = Starlette(routes=[*rpc, *create_rest_routes(handler, path_prefix="/rest")])

    def interface(self, path="/rpc", binding="JSONRPC", version="1.0"):
        return {"url": self.url + path, "protocolBinding": binding, "protocolVersion": version}

    def speak(self, dialect, streaming=True):
        """`1.0`, `0.3` or `rest`."""
        self.card["capabilities"]["streaming"] = self.sdk_card.capabilities.streaming = streaming
        if dialect == "rest":
            self.card["supportedInterfaces"] = [self.interface("/rest", "HTTP+JSON")]
        elif dialect == "0.3":
            del self.card["supportedInterfaces"]
            self.card |= {"url": f"{self.url}/rpc", "protocolVersion": "0.3.0"}

    @property
    def methods(self):
        return [seen.method for seen in self.seen if seen.method]

    @property
    def messages(self):
        return [seen.message for seen in self.seen if seen.message]

    async def __call__(self, scope, receive, send):
        from starlette.requests import Request
        from starlette.responses import Response

        self._loop, request = asyncio.get_running_loop(), Request(scope, receive)
        raw = await request.body()
        self.seen.append(seen := Seen(scope["path"], dict(request.headers), json.loads(raw or "{}")))
        reply = self.intercept(seen)
        if not reply and seen.path == "/.well-known/agent-card.json":
            reply = (200, self.card) if self.card else (404, "Not Found")
        if reply:
            status, body, *headers = reply
            body = body if isinstance(body, str) else json.dumps(body)
            return await Response(body, status, *headers)(scope, receive, send)
        inbox, left = [{"type": "http.request", "body": raw}], None

        async def replay():
            return inbox.pop() if inbox else await receive()

        async def forward(message):
            nonlocal left
            if b"event-stream" in dict(message.get("headers", ())).get(b"content-type", b"") and self.drops:
                left = self.drops.pop(0)
            await send(message)
            if left is not None and (left := left - (b"data:" in message.get("body", b""))) <= 0:
                raise ConnectionAbortedError  # Uvicorn then closes the socket in mid-response.

        return await self._app(scope, replay, forward)


@contextmanager
def start_remote():
    import uvicorn

    with socket.create_server(("127.0.0.1", 0)) as listener:
        remote = Remote(f"http://127.0.0.1:{listener.getsockname()[1]}")
        options = {"log_level": "critical", "lifespan": "off", "ws": "none", "timeout_graceful_shutdown": 1}
        server = uvicorn.Server(uvicorn.Config(remote, interface="asgi3", log_config=None, **options))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        until(lambda: server.started)
        try:
            yield remote
        finally:
            remote.close()
            server.should_exit = True
            thread.join(30)


@pytest.fixture(scope="session")
def running_remote():
    with start_remote() as remote:
        yield remote


@pytest.fixture
def remote(running_remote, monkeypatch):
    monkeypatch.delenv("A2A_TOKEN", raising=False)
    running_remote.reset()
    return running_remote
