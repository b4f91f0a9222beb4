"""The settings, as traits. An option beats `%config`, which beats the environment."""

import ast
import json
import os
import re
from collections.abc import Sequence
from copy import deepcopy
from functools import cache
from typing import Any

from traitlets import Any as Anything
from traitlets import Bool, Dict, Enum, Float, Int, List, TraitError, TraitType, Unicode, Union, validate
from traitlets.config import Configurable

from kaji_nb.core.errors import usage
from kaji_nb.core.keys import protect
from kaji_nb.core.text import closest


class _Private(dict[str, Any]):
    """`%config Kaji` prints every setting, and these may hold a key."""

    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, "…"))


class _Model(TraitType):  # type: ignore[type-arg]  # It is not generic in traitlets 5.7.
    info_text = "a model spec or a provider"

    def validate(self, owner: Any, value: Any) -> Any:
        return value if isinstance(value, str) or hasattr(value, "respond") else self.error(owner, value)


def _names(help: str) -> Any:
    return Union([List(Unicode()), Unicode()], default_value="", help=help)


class Settings(Configurable):
    model = _Model(
        None,
        allow_none=True,
        help="A model spec, or a provider. Unset: the vendor whose key is set, else local.",
    )
    session = Unicode("default", help="The session that turns go to.")
    allow = _names("Tools, or risks up to which all tools, run without a question.")
    integrations = _names("Tool packs to turn on.")
    system = Unicode("", help="Your own instructions, added to the system prompt.")
    instructions = Bool(True, help="Add the project's AGENTS.md files to the system prompt.")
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
        """traitlets copies each value, and an SDK client or a provider must stay the very object."""
        given = cfg.get("Kaji", {})
        for name in ("client", "model"):
            if name in given and not isinstance(given[name], str):
                cfg = deepcopy(cfg)  # A Config copies only its sections.
                setattr(self, name, cfg.Kaji.pop(name))
        super()._load_config(cfg, *arguments, **options)

    def resolved(self) -> dict[str, Any]:
        """Every setting's value now. The environment is read each time, so that `%env` works."""
        values = {name: self.value(name) for name in self.trait_names(config=True)}
        return values | {name: names(values[name]) for name in ("allow", "integrations")}

    def value(self, name: str) -> Any:
        variable, value = f"KAJI_{name.upper()}", getattr(self, name)
        text = os.environ.get(variable, "").strip()
        text = text[1:-1] if text[:1] in ("'", '"') and text[0] == text[-1] else text  # %env keeps quotes.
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
                else text.lower()
                if isinstance(trait, Enum)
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


_GUARDED = ("share", "model", "budget", "session_budget")
"""If an attempt to set one of these has come to nothing, a request would go where it was not meant to."""
_OTHER_VARIABLES = ("data_dir", "cache_dir", "require_shared")
# A `%config` line, perhaps without its section or its `=`, or the same as plain Python.
_CONFIG = re.compile(
    r"(?m)^[ \t]*(?:(?P<magic>%config)[ \t]+|(?=Kaji\.|kaji_nb\.))(?:(?P<section>[\w.-]+)\.)?(?P<trait>\w+)"
    r"(?P<sign>[ \t]*=|(?(magic)(?:[ \t]*:|[ \t]+(?=[^\s#]))|(?!)))(?P<value>.*)"
)
_NOT_CODE = ("%%kaji", "%%writefile", "%%markdown")


def check_attempts(settings: Settings, shell: Any) -> None:
    """Refuse to go on after a mistyped `%config` line or variable, until that setting is really set."""
    failed: dict[str, str] = {}
    for variable in (name for name, text in os.environ.items() if text and name[:4].upper() == "KAJI"):
        name = _meant("Kaji", variable[4:].lstrip("_"))
        if name and not os.environ.get(f"KAJI_{name.upper()}"):
            failed[name] = variable
    for section, traits in shell.config.items():
        for trait in traits if isinstance(traits, dict) else getattr(traits, "__dict__", ()):
            if (name := _meant(section, trait)) and (section, trait) != ("Kaji", name):
                failed[name] = f"{section}.{trait}"
    failed = {name: said for name, said in failed.items() if name not in settings.config.get("Kaji", {})}
    if isinstance(share := shell.config.get("Kaji", {}).get("share"), str) and share != settings.share:
        failed["share"] = f"Kaji.share = {share!r}"
    last_lines: dict[str, re.Match[str]] = {}
    history = shell.history_manager.input_hist_raw if shell.history_manager else ()
    cells = (s for s in history if ("%config" in s or "aji" in s) and not s.lstrip().startswith(_NOT_CODE))
    for line in (line for source in cells for line in _CONFIG.finditer(source)):
        if name := _meant(line["section"] or "Kaji", line["trait"]):
            last_lines[name] = line
    for name, line in last_lines.items():
        is_spelt_right = line["magic"] and (line["section"], line["trait"], line["sign"].strip()) == (
            "Kaji",
            name,
            "=",
        )
        if not (is_spelt_right and _is_valid(settings, name, line["value"].strip(), shell)):
            failed[name] = line[0].strip()
    for name, said in failed.items():
        example = {"share": '"schema"', "model": '"ollama:NAME"'}.get(name, "0.5")
        hint = f"Set it as in `%config Kaji.{name} = {example}`, with that spelling."
        raise usage(f"Nothing was sent, as `{said}` has not set {name}", hint)


@cache
def _meant(section: str, trait: str) -> str | None:
    """The guarded setting that these names spell, or nearly."""
    if "kaj" not in section.lower() and not closest(section.lower(), ["kaji"]):
        return None
    name = (
        trait
        if trait in _GUARDED
        else closest(trait.lower(), [*Settings.class_own_traits(), *_OTHER_VARIABLES])
    )
    return name if name in _GUARDED else None


def _is_valid(settings: Settings, name: str, text: str, shell: Any) -> bool:
    if "$" in text or "{" in text:  # IPython has filled in a variable.
        return name in settings.config.get("Kaji", {})
    try:
        value = ast.parse(text, mode="eval").body
        if isinstance(value, ast.Constant):
            settings.traits()[name]._validate(settings, value.value)
    except (SyntaxError, ValueError, TraitError):
        return False
    unknown = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)} - shell.user_ns.keys()
    history = "\n".join(shell.history_manager.input_hist_raw)
    # A name that is gone by now may have been there then. One that never was is a word without its quotes.
    return all(re.search(rf"\b{word}\s*[=(]|import.*\b{word}\b", history) for word in unknown)
