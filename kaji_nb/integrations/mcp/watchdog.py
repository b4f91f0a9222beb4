"""Runs a server, and ends it if the kernel is killed: `python watchdog.py KERNEL_PID COMMAND...`.

A server should exit when its input closes, but a busy or careless one does not. POSIX only: on Windows,
the SDK's job object does this.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

GRACE = 2


def main(kernel: int, command: list[str]) -> None:
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It is sent to the whole group, and meant for the server.
    os.close(0)  # The pipes must close with the server.
    os.close(1)
    while server.poll() is None and os.getppid() == kernel:
        _wait(server, 0.5)
    _wait(server, GRACE / 2)
    os.killpg(os.getpid(), signal.SIGTERM)  # The SDK made this process the leader of a new group.
    _wait(server, GRACE)
    os.killpg(os.getpid(), signal.SIGKILL)


def _wait(server: "subprocess.Popen[bytes]", seconds: float) -> None:
    with suppress(subprocess.TimeoutExpired):
        server.wait(seconds)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
