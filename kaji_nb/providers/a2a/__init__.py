"""A remote agent that speaks A2A, as a model or as a tool."""

from kaji_nb.providers.a2a.provider import A2AProvider
from kaji_nb.providers.a2a.tool import remote_agent

__all__ = ["A2AProvider", "remote_agent"]
