"""Starting and watching the example MCP server."""

import os
import subprocess
import sys
from pathlib import Path

import psutil

SCRIPT = Path(__file__).with_name("mcp_server.py")
COMMAND = f'"{sys.executable}" "{SCRIPT}"'
TOKEN = "fake-mcp-bearer-31"
HEADER = f'--header "Authorization: Bearer {TOKEN}"'


class HttpServer:
    """Started again, it takes the same port."""

    def __init__(self, folder):
        self._port_file = folder / "port"

    def __enter__(self):
        command = [sys.executable, SCRIPT, "http", self._port_file]
        self.process = subprocess.Popen(command, env={**os.environ, "TOKEN": TOKEN}, stdout=subprocess.PIPE)
        assert self.process.stdout.readline()
        self.url = f"http://127.0.0.1:{self._port_file.read_text()}"
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
