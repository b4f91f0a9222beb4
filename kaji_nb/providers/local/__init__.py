"""The embedded model: llama.cpp in a child process."""

from kaji_nb.providers.local.provider import LocalProvider
from kaji_nb.providers.local.server import stop_servers

__all__ = ["LocalProvider", "stop_servers"]
