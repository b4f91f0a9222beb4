import subprocess
import sys
from pathlib import Path

import kaji_nb

# Libraries choose their code by `sys.platform`, so they are imported before anything is taken away.
WITHOUT_POSIX = """
import importlib, os, select, signal, socket, sys

names = sys.argv[1:]
for name in names:
    importlib.import_module(name)
for name in names:
    del sys.modules[name]

for name in "crypt curses fcntl grp posix pty pwd readline resource syslog termios tty".split():
    sys.modules[name] = None
for module, attributes in {
    os: "O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK WNOHANG chown fchmod fork getegid geteuid getgid getpgid"
    " getuid killpg mkfifo pread register_at_fork sched_getaffinity setsid statvfs sysconf uname wait",
    select: "epoll poll",
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGUSR1 alarm pthread_kill setitimer",
    socket: "AF_UNIX",
}.items():
    for attribute in attributes.split():
        vars(module).pop(attribute, None)

for name in names:
    importlib.import_module(name)
print(sum(name in sys.modules for name in names))
"""


def test_every_module_imports_without_posix():
    root = Path(kaji_nb.__file__).parent
    names = [
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
        for path in sorted(root.rglob("*.py"))
    ]
    done = subprocess.run([sys.executable, "-c", WITHOUT_POSIX, *names], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 100
