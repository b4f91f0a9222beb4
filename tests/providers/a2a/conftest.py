import pytest

from kaji_nb.providers.console import ConsoleSetup
from tests.support.a2a import remote, running_remote  # noqa: F401


class User:
    def __init__(self):
        self.answers, self.asked, self.agrees = [], [], True


@pytest.fixture
def user(monkeypatch):
    """Stands at the console, and has no answer unless a test gives some."""
    user = User()

    async def inquire(self, question):
        user.asked.append(question)
        return user.answers.pop(0) if user.answers else None

    async def confirm(self, question):
        user.asked.append(question)
        return user.agrees

    monkeypatch.setattr(ConsoleSetup, "inquire", inquire)
    monkeypatch.setattr(ConsoleSetup, "confirm", confirm)
    monkeypatch.setattr("kaji_nb.providers.a2a.provider._agreed", set())
    return user


@pytest.fixture(params=["1.0", "0.3", "rest", "1.0 polled", "0.3 polled", "rest polled"])
def any_remote(request, remote):  # noqa: F811
    dialect, _, polled = request.param.partition(" ")
    remote.speak(dialect, streaming=not polled)
    return remote
