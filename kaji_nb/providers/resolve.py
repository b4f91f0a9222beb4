"""From a model spec to its provider."""

import os
from importlib.util import find_spec

from kaji_nb.core.errors import usage
from kaji_nb.core.text import closest
from kaji_nb.providers.client.provider import RemoteProvider
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.providers.vendors import VENDORS, from_environment, locate
from kaji_nb.providers.wire.base import Model, WireFormat
from kaji_nb.providers.wire.chat import ChatFormat
from kaji_nb.providers.wire.messages import MessagesFormat
from kaji_nb.providers.wire.responses import ResponsesFormat
from kaji_nb.runtime.provider import Provider, ProviderError

_WIRES: dict[str, type[WireFormat]] = {
    "chat": ChatFormat,
    "responses": ResponsesFormat,
    "messages": MessagesFormat,
}


def resolve(spec: str | Provider | None, settings: ModelSettings, *, needs_key: bool = True) -> Provider:
    """Imports no SDK and connects to nothing, so it can be called for each turn. A preview needs no key."""
    if not isinstance(spec, str | None):
        if not all(hasattr(spec, name) for name in ("info", "prepare", "respond")):
            hint = 'Give a spec such as "anthropic:NAME". A client of an SDK goes in `client=`.'
            raise usage(f"`model` cannot be a {type(spec).__name__}", hint)
        return spec
    spec = (spec or "").strip() or os.environ.get("KAJI_MODEL", "").strip() or _default_spec(settings)
    prefix, _, name = (part.strip() for part in spec.partition(":"))
    if prefix == "local":
        from kaji_nb.providers.local import LocalProvider

        return LocalProvider(name or None, settings)
    if prefix == "a2a":
        if not name:
            hint = "Write it as a2a:URL."
            raise ProviderError("config", f"{spec!r} names no agent", hint=hint)
        from kaji_nb.providers.a2a import A2AProvider

        return A2AProvider(name, settings)
    if prefix not in VENDORS:
        raise ProviderError("config", f"{spec!r} is not a model spec", hint=_spelling(prefix, name))
    vendor = VENDORS[prefix]
    if not name:
        hint = f"Write it as {prefix}:{vendor.default_model or 'NAME'}."
        raise ProviderError("config", f"{spec!r} names no model", service=vendor.service, hint=hint)
    model = Model(f"{prefix}:{name}", name, vendor, locate(vendor, settings, needs_key), settings)
    return RemoteProvider(model, _WIRES[vendor.wire])


def _default_spec(settings: ModelSettings) -> str:
    if settings.client is not None:
        hint = "Name one, as in openai:NAME, openai-chat:NAME or anthropic:NAME."
        raise ProviderError("config", "A client is set, but no model", hint=hint)
    for prefix, vendor in VENDORS.items():
        if vendor.default_model and from_environment(vendor.key_variables[0]):
            return f"{prefix}:{vendor.default_model}"
    if find_spec("xllamacpp"):
        return "local"
    raise ProviderError(
        "config",
        "No model is set, and no API key was found",
        hint="Set a key such as OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY; "
        "or name your own server's model, as in ollama:NAME or openai-chat:NAME; "
        'or install the embedded one: pip install "kaji-nb[local]".',
    )


def _spelling(prefix: str, name: str) -> str:
    if name and (close := closest(prefix.lower(), [*VENDORS, "local", "a2a"])):
        return f"Did you mean {close}:{name}?"
    return f"Write `local`, a2a:URL, or VENDOR:NAME with one of {', '.join(VENDORS)}."
