"""The settings, as traits. An option beats `%config`, which beats the environment."""

import json
import os
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from traitlets import Any as Anything
from traitlets import Bool, Dict, Enum, Float, Int, List, TraitError, Unicode, Union, validate
from traitlets.config import Configurable

from kaji_nb.core.errors import usage
from kaji_nb.core.keys import protect


class _Private(dict[str, Any]):
    """`%config Kaji` prints every setting, and these may hold a key."""

    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, "…"))


def _names(help: str) -> Any:
    return Union([List(Unicode()), Unicode()], default_value="", help=help)


class Settings(Configurable):
    model = Unicode(
        None, allow_none=True, help="A model spec. Unset: the vendor whose key is set, else local."
    )
    session = Unicode("default", help="The session that turns go to.")
    allow = _names("Tools, or risks up to which all tools, run without a question.")
    integrations = _names("Tool packs to turn on.")
    system = Unicode("", help="Your own instructions, added to the system prompt.")
    max_steps = Int(25, help="The most requests to the model in one turn.")
    budget = Float(None, allow_none=True, help="US dollars for each turn.")
    session_budget = Float(None, allow_none=True, help="US dollars for each session.")
    limits = Dict(help="Fields of kaji_nb.Limits, such as {'tool_timeout': 600}.")
    share = Enum(["all", "schema", "none"], "all", help="What the model may see of your data unasked.")
    replay = Enum(["auto", "only", "off"], "auto", help="Whether recorded turns are replayed.")
    replay_cache = Bool(True, help="Keep a private copy of records, in case the notebook loses them.")
    undo_memory = Int(2**30, min=0, help="Bytes for the copies that %kaji_undo restores from.")

    effort = Unicode(None, allow_none=True, help="How hard the model thinks, such as low or high.")
    max_tokens = Int(None, allow_none=True, help="The output cap of one response.")
    temperature = Float(None, allow_none=True, help="The sampling temperature.")
    headers = Dict(help="More HTTP headers for each request.")
    extra_body = Dict(help="More fields for each request's body.")
    price = Dict(
        default_value=None,
        allow_none=True,
        help="US dollars a million tokens: {'input': 3, 'output': 15}.",
    )
    retries = Int(3, help="How often a failed request is sent again.")
    stream = Bool(True, help="Turn off for a server that cannot stream.")
    read_timeout = Float(600, help="Seconds that the server may stay silent.")
    client = Anything(None, help="A ready-made client of the openai or anthropic SDK.")

    @validate("headers", "extra_body")
    def _hide(self, proposal: Any) -> _Private:
        return _Private(proposal["value"])

    @validate("client")
    def _protect(self, proposal: Any) -> Any:
        for name in ("api_key", "auth_token"):
            if isinstance(key := getattr(proposal["value"], name, None), str):
                protect(key)
        return proposal["value"]

    def _load_config(self, cfg: Any, *arguments: Any, **options: Any) -> None:
        """traitlets copies each value, and an SDK client cannot be copied."""
        if "client" in cfg.get("Kaji", {}):
            cfg = deepcopy(cfg)  # A Config copies only its sections.
            self.client = cfg.Kaji.pop("client")
        super()._load_config(cfg, *arguments, **options)

    def resolved(self) -> dict[str, Any]:
        """Every setting's value now. The environment is read each time, so that `%env` works."""
        values = {name: self.value(name) for name in self.trait_names(config=True)}
        return values | {name: names(values[name]) for name in ("allow", "integrations")}

    def value(self, name: str) -> Any:
        variable, value = f"KAJI_{name.upper()}", getattr(self, name)
        text = os.environ.get(variable, "").strip()
        if (
            not text
            or name == "client"
            or name in self.config.get("Kaji", {})
            or value != self.trait_defaults(name)
        ):
            return value
        trait: Any = self.traits()[name]
        try:
            parsed = (
                json.loads(text)
                if isinstance(trait, Dict)
                else text
                if isinstance(trait, Union)
                else trait.from_string(text)
            )
            return trait.validate(self, parsed)
        except (ValueError, TraitError):
            wanted = "JSON" if isinstance(trait, Dict) else trait.info()
            raise usage(f"{variable} is not valid", f"It must be {wanted}.") from None


for _trait in Settings.class_own_traits().values():
    _trait.tag(config=True)


def names(given: str | Sequence[str]) -> list[str]:
    """From a list, or from text with commas or spaces."""
    return (given if isinstance(given, str) else " ".join(given)).replace(",", " ").split()
