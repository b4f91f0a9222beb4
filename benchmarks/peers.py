"""An environment for each contender, made with uv in the user's cache folder."""

import subprocess
import sys
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path
from uv import find_uv_bin

CHECKOUT = Path(__file__).parent.parent
REQUIREMENTS = {
    "ipykernel": [],
    "kaji-nb": [str(CHECKOUT)],
    "jupyter-ai-magics": ["jupyter-ai-magics==2.31.7", "langchain-openai"],
    "jupyter-ai-magic-commands": ["jupyter-ai-magic-commands==0.0.4"],
    "pydantic-ai": ["pydantic-ai-slim[openai]==2.82.0"],
    "openai-agents": ["openai-agents==0.28.0"],
    "openai": ["openai==3.76.1"],
}
_NO_CALLS_HOME = {
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


@cache
def python_of(name: str) -> Path:
    """Every environment has ipykernel, and compiled bytecode. kaji-nb is built anew from this checkout."""
    folder = user_cache_path("kaji-nb-benchmarks") / name
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if not python.exists():
        _uv("venv", "--python", sys.executable, folder)
    options = ["--python", python, "--exact", "--reinstall-package", "kaji-nb"]
    _uv("pip", "install", *options, "ipykernel", *REQUIREMENTS[name])
    # As pip does. uv would leave out what an earlier run had installed. Some packages hold broken samples.
    subprocess.run([python, "-m", "compileall", "-qq", folder], check=False)
    return python


def variables(url: str) -> dict[str, str]:
    """What makes a contender talk to the mock at `url`, and to nobody else."""
    at_mock = {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": "for-the-mock"}
    return {**at_mock, "NO_PROXY": "127.0.0.1", **_NO_CALLS_HOME}


def _uv(*arguments: object) -> None:
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True)
