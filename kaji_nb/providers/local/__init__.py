"""The embedded model: llama.cpp in a child process."""

from kaji_nb.providers.local.server import stop_servers

__all__ = ["stop_servers"]
