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
_CONVERTIBLE = {
    "SmolLM3-3B": ("Q4_0", "Q8_0"),
    **{f"SmolLM2-{size}-Instruct": ("Q8_0",) for size in ("135M", "360M", "1.7B")},
}
"""With the quantisations that each can be converted to, the usual one first."""
_REPOSITORY = re.compile(r"(?P<id>\w[\w.-]*/\w[\w.-]*)(:(?P<variant>\w[\w.-]*))?", re.ASCII)


@dataclass(frozen=True)
class Repository:
    id: str
    variant: str = ""
    """A quantisation or a file name. Empty leaves the choice to us."""

    @property
    def is_convertible(self) -> bool:
        owner, name = self.id.split("/")
        return owner == _PUBLISHER and name in _CONVERTIBLE

    @property
    def name(self) -> str:
        return self.id.partition("/")[2]

    @property
    def quantisation(self) -> str:
        """Of a convertible one."""
        return self.variant or _CONVERTIBLE[self.name][0]

    def __str__(self) -> str:
        name = self.name if self.is_convertible else self.id
        return f"{name}:{self.variant}" if self.variant else name


DEFAULT = Repository(f"{_PUBLISHER}/SmolLM3-3B")
FALLBACK = Repository(f"{_PUBLISHER}/SmolLM2-1.7B-Instruct")
"""Whoever has only this one is spared the default's download."""


def parse(text: str | None) -> Path | Repository:
    text = (text or "").strip() or DEFAULT.id
    name, _, variant = text.lower().removeprefix(f"{_PUBLISHER.lower()}/").partition(":")
    if known := next((each for each in _CONVERTIBLE if each.lower() == name), None):
        offered, variant = _CONVERTIBLE[known], variant.upper()
        if variant and variant not in offered:
            hint = "For another quantisation, name a repository of GGUF files."
            raise ProviderError("config", f"{known} is converted to {' or '.join(offered)} only", hint=hint)
        return Repository(f"{_PUBLISHER}/{known}", "" if variant == offered[0] else variant)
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


def family_of(source: Path | Repository) -> str:
    """`smollm2` or `smollm3`, for which we have a chat template. Of any other model, nothing."""
    found = re.search("smollm[23]", (source.name if isinstance(source, Path) else source.id).lower())
    return found[0] if found else ""
