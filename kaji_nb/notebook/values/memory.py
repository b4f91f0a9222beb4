"""How much more memory this process can take before it is killed or refused."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")

# By controller, which version 2 leaves empty: the limit, the use, and the cache that would give way.
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_memory() -> int:
    return max(min([psutil.virtual_memory().available, *_under_cgroups(), *_under_rlimits()]), 0)


def _under_cgroups() -> Iterator[int]:
    """A container or a JupyterHub sets its limit on our group, or on any above it."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in _FILES:
                ours = Path(group.lstrip("/"))
                for folder in (ours, *ours.parents):
                    with suppress(OSError, ValueError, KeyError):  # It is not mounted, or has no limit.
                        yield _left_in(CGROUPS / controller / folder, *_FILES[controller])


def _left_in(folder: Path, limit: str, use: str, cache: str) -> int:
    left = int((folder / limit).read_text()) - int((folder / use).read_text())
    return left + int(dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))[cache])


def _under_rlimits() -> Iterator[int]:
    process = psutil.Process()
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        yield limit - process.memory_info().vms
