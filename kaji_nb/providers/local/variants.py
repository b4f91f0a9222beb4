"""Which of a repository's files make up the model."""

import re
from collections import defaultdict
from dataclasses import dataclass

from kaji_nb.providers.local.hub import RemoteFile
from kaji_nb.providers.local.source import Repository
from kaji_nb.runtime.provider import ProviderError

_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "IQ4_XS", "Q5_K_M", "Q5_K_S", "Q6_K", "Q8_0", "F16", "BF16")
_SUFFIX = re.compile(r"(-\d{5}-of-(?P<parts>\d{5}))?\.gguf$", re.IGNORECASE)
_COMPANION = re.compile(r"mmproj|^imatrix|imatrix\.gguf$", re.IGNORECASE)  # GGUF files, but not models.
_CONVERTER_INPUT = re.compile(r"(config|tokenizer)\.json|model(-\d{5}-of-(?P<parts>\d{5}))?\.safetensors")


@dataclass(frozen=True)
class Variant:
    """The files of one quantisation."""

    name: str
    files: list[RemoteFile]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


def choose(repository: Repository, files: list[RemoteFile]) -> Variant:
    if repository.is_convertible:
        inputs = {file: match for file in files if (match := _CONVERTER_INPUT.fullmatch(file.path))}
        shards = max((int(match["parts"] or 1) for match in inputs.values()), default=1)
        return _whole(Variant(f"{repository.name}-{repository.quantisation}", list(inputs)), 2 + shards)
    variants = _gguf_variants(files)
    if not variants:
        raise ProviderError(
            "config",
            f"{repository.id} has no GGUF model, and only SmolLM's chat models can be converted",
            hint="Name a repository of GGUF files: its name usually ends in -GGUF.",
        )
    labels = [_SUFFIX.sub("", repository.variant)] if repository.variant else _PREFERRED
    matches = [variant for label in labels for variant in variants if _is_labelled(variant, label)]
    if repository.variant and not matches:
        raise ProviderError(
            "config",
            f"{repository.id} has no {repository.variant}",
            hint=f"After the colon, name one of: {', '.join(variant.name for variant in variants)}.",
        )
    chosen = matches[0] if matches else min(variants, key=lambda variant: variant.size)
    suffix = _SUFFIX.search(chosen.files[0].name)
    return _whole(chosen, int((suffix and suffix["parts"]) or 1))


def _gguf_variants(files: list[RemoteFile]) -> list[Variant]:
    """Plain names come first, so that Q6_K means that file before it means Q6_K_L."""
    groups: dict[tuple[str, str], list[RemoteFile]] = defaultdict(list)
    for file in files:
        if (suffix := _SUFFIX.search(file.path)) and not _COMPANION.search(file.name):
            groups[file.path[: suffix.start()], suffix["parts"] or ""].append(file)
    variants = [Variant(re.sub(r"[^\w.-]+", "-", stem), parts) for (stem, _), parts in groups.items()]
    return sorted(variants, key=lambda variant: (len(variant.name), len(variant.files)))


def _is_labelled(variant: Variant, label: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(label)}(?![a-z0-9])", variant.name, re.IGNORECASE))


def _whole(variant: Variant, expected: int) -> Variant:
    if len(variant.files) != expected:
        message = f"The hub lists {len(variant.files)} of the {expected} files of {variant.name}"
        raise ProviderError("config", message, hint="Choose another model or quantisation.")
    return variant
