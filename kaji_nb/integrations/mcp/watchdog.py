"""Runs a server and keeps it within bounds: `python watchdog.py KERNEL_PID MAX_BYTES COMMAND...`.

The SDK would read a line of any length, so lines pass through here. And a server should exit when its input
closes, but a busy or careless one does not. On Windows, the SDK's job object sees to that.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO

GRACE = 2
TAIL_BYTES = 65_536


def main(kernel: int, max_bytes: int, command: list[str]) -> None:
    try:
        server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It is sent to the whole group, and meant for the server.
    os.close(0)  # The pipes must close with the server.
    errors = threading.Thread(target=_keep_tail, args=(server.stderr,), daemon=True)
    lines = threading.Thread(target=_relay, args=(server, max_bytes, errors), daemon=True)
    errors.start()
    lines.start()
    while server.poll() is None and (sys.platform == "win32" or os.getppid() == kernel):
        _wait(server, 0.5)
    lines.join(GRACE / 2)
    if sys.platform == "win32":
        os._exit(0)
    os.killpg(os.getpid(), signal.SIGTERM)  # The SDK made this process the leader of a new group.
    _wait(server, GRACE)
    os.killpg(os.getpid(), signal.SIGKILL)


def _relay(server: "subprocess.Popen[bytes]", max_bytes: int, errors: threading.Thread) -> None:
    assert server.stdout
    with suppress(OSError), open(1, "wb") as out:
        while 0 < len(line := server.stdout.readline(max_bytes + 1)) <= max_bytes:
            out.write(line)
            out.flush()
        if line:
            server.kill()
        errors.join(GRACE / 4)  # Its last words are read as soon as its output closes.
        if line:
            os.write(2, b"\nIt was stopped, as a message is over the limit of %d MB.\n" % (max_bytes >> 20))


def _keep_tail(errors: IO[bytes]) -> None:
    """Our own stderr is a file, of which only the end is ever read."""
    tail = b""
    while chunk := os.read(errors.fileno(), TAIL_BYTES):
        tail = (tail + chunk)[-TAIL_BYTES:]
        with suppress(OSError):
            if os.fstat(2).st_size > 16 * TAIL_BYTES:
                os.ftruncate(2, 0)
                os.lseek(2, 0, os.SEEK_SET)
                chunk = tail
            os.write(2, chunk)


def _wait(server: "subprocess.Popen[bytes]", seconds: float) -> None:
    with suppress(subprocess.TimeoutExpired):
        server.wait(seconds)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
