"""From a model spec to its provider."""

import os
import re
from importlib.util import find_spec

from kaji_nb.core.errors import usage
from kaji_nb.core.text import closest
from kaji_nb.providers.client import credentials
from kaji_nb.providers.client.ollama import OllamaProvider
from kaji_nb.providers.client.provider import RemoteProvider
from kaji_nb.providers.settings import ModelSettings, credential_headers
from kaji_nb.providers.vendors import VENDORS, Vendor, from_environment, how_to_set, locate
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
_MODELS = {
    "a2a": "https?://",
    "openrouter": r"[\w-]+/",
    "ollama": r".+:|llama|qwen|gemma|phi|gpt-oss",
    "openai": r"gpt|o\d|chatgpt",
    "anthropic": "claude",
    "gemini": "gemini",
    "deepseek": "deepseek",
    "kimi": "kimi",
    "xai": "grok",
    "mistral": "[a-z]+[sx]tral",
}
"""How each vendor's names for models begin."""


def resolve(
    spec: str | Provider | None, settings: ModelSettings, *, needs_key: bool = True, own_headers: bool = False
) -> Provider:
    """Imports no SDK and connects to nothing, so it can be called for each turn. A preview needs no key.

    `own_headers` says that the headers were given with this very spec, and are no setting for all models.
    """
    if not isinstance(spec, str | None):
        if not all(hasattr(spec, name) for name in ("info", "prepare", "respond")):
            hint = 'Give a spec such as "anthropic:NAME". A client of an SDK goes in `client=`.'
            raise usage(f"`model` cannot be a {type(spec).__name__}", hint)
        return spec
    spec = (spec or "").strip() or os.environ.get("KAJI_MODEL", "").strip() or _default_spec(settings)
    prefix, _, name = (part.strip() for part in spec.partition(":"))
    given = credential_headers(settings.headers) if own_headers else {}
    if prefix == "local":
        from kaji_nb.providers.local import LocalProvider

        return LocalProvider(name or None, settings)
    if prefix == "a2a":
        if not name:
            hint = "Write it as a2a:URL."
            raise ProviderError("config", f"{spec!r} names no agent", hint=hint)
        from kaji_nb.providers.a2a import A2AProvider

        agent = A2AProvider(name, settings)
        credentials.set_for(given, agent.url)
        return agent
    if prefix not in VENDORS:
        raise ProviderError("config", f"{spec!r} is not a model spec", hint=_spelling(prefix, name))
    vendor = VENDORS[prefix]
    if not name:
        hint = f"Write it as {prefix}:{vendor.default_model or 'NAME'}."
        raise ProviderError("config", f"{spec!r} names no model", service=vendor.service, hint=hint)
    model = Model(f"{prefix}:{name}", name, vendor, locate(vendor, settings, needs_key), settings)
    credentials.set_for(given, model.endpoint.url)
    is_ollama = vendor.service == "ollama" and settings.client is None
    return (OllamaProvider if is_ollama else RemoteProvider)(model, _WIRES[vendor.wire])


def _default_spec(settings: ModelSettings) -> str:
    if settings.client is not None:
        hint = "Name one, as in openai:NAME, openai-chat:NAME or anthropic:NAME."
        raise ProviderError("config", "A client is set, but no model", hint=hint)
    usable = [prefix for prefix, vendor in VENDORS.items() if vendor.default_model and _key_rank(vendor) < 2]
    usable.sort(key=lambda prefix: _key_rank(VENDORS[prefix]))
    named = {
        vendor.url_variable: prefix
        for prefix, vendor in VENDORS.items()
        if from_environment(vendor.url_variable)
    }
    # Whoever has pointed at a server may not want their data anywhere else.
    for variable, prefix in named.items():
        if all(VENDORS[other].url_variable != variable for other in usable):
            hint = f"Name its model, as in -m {prefix}:NAME, or any other that you mean."
            raise ProviderError(
                "config", f"{variable} names a server, but no model is set, so nothing was sent", hint=hint
            )
    for prefix in usable:
        if not named or VENDORS[prefix].url_variable in named:
            return f"{prefix}:{VENDORS[prefix].default_model}"
    if find_spec("xllamacpp"):
        return "local"
    if keyed := [prefix for prefix, vendor in VENDORS.items() if _key_rank(vendor) < 2]:
        raise ProviderError("config", "No model is set", hint=f"Name one, as in -m {keyed[0]}:NAME.")
    raise ProviderError(
        "config",
        "No model is set, and no API key was found",
        hint="Set a key such as OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY; "
        "or name your own server's model, as in ollama:NAME or openai-chat:NAME; "
        f'or install the embedded one: pip install "kaji-nb[local]". {how_to_set("OPENAI_API_KEY")}',
    )


def _key_rank(vendor: Vendor) -> int:
    """0 if its usual key is set, 1 if its other one is, and 2 if neither."""
    return next((rank for rank, name in enumerate(vendor.key_variables) if from_environment(name)), 2)


def _spelling(prefix: str, name: str) -> str:
    if name and (close := closest(prefix.lower(), [*VENDORS, "local", "a2a"])):
        return f"Did you mean {close}:{name}?"
    bare = f"{prefix}:{name}" if name else prefix
    maker = next(
        (f"Did you mean {to}:{bare}? " for to, names in _MODELS.items() if re.match(names, bare, re.I)), ""
    )
    return f"{maker}Write `local`, a2a:URL, or VENDOR:NAME with one of {', '.join(VENDORS)}."
