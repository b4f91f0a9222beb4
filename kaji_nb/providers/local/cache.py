"""Where models are kept. A model's folder appears by one rename, so a folder that exists is whole.

models/OWNER--NAME/VARIANT/           the GGUF files
models/OWNER--NAME/VARIANT.partial/   work in progress, guarded by VARIANT.lock
models/OWNER--NAME/default.choice     which variant a spec stands for, so that it works offline
prompts/DIGEST.state                  a server's state once it has read the example turns
"""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from kaji_nb.providers.local.source import Repository


def _root() -> Path:
    root = os.environ.get("KAJI_CACHE_DIR") or platformdirs.user_cache_dir("kaji-nb", appauthor=False)
    return Path(root).expanduser().absolute()


def folder(repository: Repository) -> Path:
    return _root() / "models" / repository.id.replace("/", "--")


def states() -> Path | None:
    """None if the cache cannot be written."""
    with suppress(OSError):
        (path := _root() / "prompts").mkdir(0o700, parents=True, exist_ok=True)
        return path
    return None


def find(repository: Repository) -> Path | None:
    try:
        return model_in(folder(repository) / _choice(repository).read_text(encoding="utf-8"))
    except OSError:
        return None


def remember(repository: Repository, variant: str) -> None:
    _choice(repository).write_text(variant, encoding="utf-8")


def model_in(variant: Path) -> Path | None:
    """The file to load: the only one, or the first part of a split model."""
    return min(variant.glob("*.[gG][gG][uU][fF]"), default=None)


def _choice(repository: Repository) -> Path:
    return folder(repository) / f"{repository.variant.lower() or 'default'}.choice"
