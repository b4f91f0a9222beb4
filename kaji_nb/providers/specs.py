"""From a model spec to its provider."""

from kaji_nb.providers.settings import ModelSettings
from kaji_nb.runtime.provider import Provider


def resolve(spec: str | None, settings: ModelSettings) -> Provider:
    raise NotImplementedError
