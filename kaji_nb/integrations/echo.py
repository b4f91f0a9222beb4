"""The smallest tool pack, and the example for writing one."""

from kaji_nb.integrations.pack import Integration
from kaji_nb.runtime.tools import tool


@tool(risk="read")
def say(message: str) -> dict[str, str]:
    """Return the message unchanged."""
    return {"message": message}


@tool(risk="read")
def shout(message: str) -> dict[str, str]:
    """Return the message in upper case."""
    return {"message": message.upper()}


echo = Integration("echo", [say, shout], description="Repeats a message, to try tool calls out.")
