"""Which files the file tools may touch."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kaji_nb.core.errors import KajiError
from kaji_nb.core.files import as_on_disk
from kaji_nb.runtime.tools import ToolError

_KEY_FILE = re.compile(
    r""".*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|gpg|env|tfstate|tfvars)
    | id_(rsa|dsa|ecdsa|ed25519).* | _netrc | kubeconfig | pgpass\.conf
    | (.*[-_.])?(credentials?|secrets?|api[-_]?keys?)(\.(json|ya?ml|toml|ini|cfg|conf|txt))?
    | (client_secret.*|.*service[-_]?account.*|token|kaggle|kernel-[0-9a-f-]+)\.json | token\.(txt|pickle)""",
    re.IGNORECASE | re.VERBOSE,
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY")


def locate(path: str) -> Path:
    """The real place of `path`, with all links resolved."""
    root, given = Path.cwd().resolve(), Path(path).expanduser()
    real = as_on_disk(root / given).resolve()
    # Before Python 3.13, resolve() gives up at a loop, and leaves the links after it as they are.
    if real.resolve() != real or not real.is_relative_to(root):
        raise ToolError(f"{path} is outside the working directory. File tools stay inside it.")
    written = Path(os.path.normpath(root / given))  # A link does not open up what its own name closes.
    parts = [part for p in (real, written) if p.is_relative_to(root) for part in p.relative_to(root).parts]
    if any(map(is_private, parts)):
        raise ToolError(f"{path} is a dotfile or may hold keys. File tools leave those alone.")
    with suppress(FileNotFoundError, NotADirectoryError):
        real.stat()  # In newer Pythons, neither resolve() nor exists() reports a loop or a refusal.
    return real


def is_private(name: str) -> bool:
    return name.startswith(".") or bool(_KEY_FILE.fullmatch(name))


def check_no_key(path: str, text: str) -> None:
    if _PRIVATE_KEY.search(text):
        raise ToolError(f"{path} holds a private key. File tools leave those alone.")


def check_is_file(path: str, real: Path) -> None:
    if real.is_dir():
        raise ToolError(f"{path} is a folder. Use list_files to see what it holds.")
    if not real.exists():
        raise ToolError(f"There is no file {path}. Use list_files to see what there is.")
    if not real.is_file():  # Opening a pipe would wait for ever.
        raise ToolError(f"{path} is not a regular file.")


def relative(real: Path) -> str:
    return real.relative_to(Path.cwd().resolve()).as_posix()


@contextmanager
def explained(path: str) -> Iterator[None]:
    """The model learns the reason only from a `ToolError`."""
    try:
        yield
    except ToolError:
        raise
    except KajiError as error:
        raise ToolError(f"{error.message}.") from None
    except (OSError, ValueError, RuntimeError) as error:  # Also a NUL in the path, or a loop of links.
        raise ToolError(f"{path[:200]} cannot be used: {getattr(error, 'strerror', None) or error}") from None
