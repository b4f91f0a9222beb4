"""What the text after `local:` names: a file on this machine, or a repository on the hub."""

import re
from dataclasses import dataclass
from pathlib import Path

from kaji_nb.runtime.provider import ProviderError

OTHER_WAYS = (
    "For another model, set OPENAI_API_KEY or ANTHROPIC_API_KEY, or name one: "
    "`ollama:NAME`, `openai-chat:NAME` with OPENAI_BASE_URL, or `local:PATH.gguf`."
)

_PUBLISHER = "HuggingFaceTB"
_SMOLLM2 = {name.lower(): name for name in (f"SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))}
_DEFAULT = "SmolLM2-1.7B-Instruct"
_REPOSITORY = re.compile(r"(?P<id>\w[\w.-]*/\w[\w.-]*)(:(?P<variant>\w[\w.-]*))?", re.ASCII)


@dataclass(frozen=True)
class Repository:
    id: str
    variant: str = ""
    """A quantisation or a file name. Empty leaves the choice to us."""

    @property
    def is_convertible(self) -> bool:
        owner, name = self.id.split("/")
        return owner == _PUBLISHER and name in _SMOLLM2.values()

    def __str__(self) -> str:
        if self.is_convertible:
            return self.id.removeprefix(f"{_PUBLISHER}/")
        return f"{self.id}:{self.variant}" if self.variant else self.id


def parse(text: str | None) -> Path | Repository:
    text = (text or "").strip() or _DEFAULT
    name, _, variant = text.lower().removeprefix(f"{_PUBLISHER.lower()}/").partition(":")
    if name in _SMOLLM2:
        if variant not in ("", "q8_0"):
            hint = "For another quantisation, name a repository of GGUF files."
            raise ProviderError("config", f"{_SMOLLM2[name]} is converted to Q8_0 only", hint=hint)
        return Repository(f"{_PUBLISHER}/{_SMOLLM2[name]}")
    match = _REPOSITORY.fullmatch(text)
    if match and not match["id"].lower().endswith(".gguf") and not Path(text).is_file():
        return Repository(match["id"], match["variant"] or "")
    try:
        path = Path(text).expanduser().absolute()
        if path.suffix.lower() == ".gguf" or path.is_file():
            return path
    except (OSError, RuntimeError):  # Too long for a path, or the home of nobody.
        pass
    raise ProviderError(
        "config",
        f"`local:{text}` names neither a GGUF file nor a repository",
        hint="Write `local`, `local:PATH.gguf`, `local:OWNER/NAME` or `local:OWNER/NAME:Q4_K_M`.",
    )


def is_smollm2(source: Path | Repository) -> bool:
    return "smollm2" in (source.name if isinstance(source, Path) else source.id).lower()
