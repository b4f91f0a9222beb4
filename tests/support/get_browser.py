"""Install a browser for the tests, unless there is one."""

import os
import shutil
import subprocess
import sys

from tests.support.lab import find_browser


def from_debian():
    if not (shutil.which("apt-get") and os.geteuid() == 0):
        return False
    subprocess.run(["apt-get", "update", "-qq"], check=False)
    install = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", "chromium", "fonts-dejavu-core"]
    subprocess.run(install, env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"}, check=False)
    return find_browser()


if __name__ == "__main__" and not (find_browser() or from_debian()):
    sys.exit(subprocess.call([sys.executable, "-m", "playwright", "install", "chromium"]))
