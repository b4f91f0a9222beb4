"""The one table of vendors: wire format, address, key and quirks."""

import os
import re
from dataclasses import dataclass, field
from importlib.metadata import distributions
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from kaji_nb.core.http import host_of, is_loopback, origin
from kaji_nb.core.keys import protect
from kaji_nb.providers.quirks import Quirk
from kaji_nb.providers.settings import ModelSettings, protect_client, protect_headers
from kaji_nb.runtime.provider import ProviderError


@dataclass(frozen=True)
class Vendor:
    """Who serves models under one prefix of a spec."""

    service: str
    wire: Literal["chat", "responses", "messages"]
    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    default_model: str = ""
    """Used when no model is set and one of the key variables is."""
    price_list: str = ""
    """Its name in genai-prices, where that is not `service`."""
    quirks: tuple[Quirk, ...] = ()
    """Those of the server at `url`. Any other server's are learnt from its refusals."""
    schema_with_tools: bool = False
    """Under an output schema, its own server still lets a model call tools. Others force JSON at once."""
    region_variables: tuple[str, ...] = ()
    """Of a cloud, whose address follows from its region, and whose SDK signs in where there is no key."""

    @property
    def sdk(self) -> str:
        return "anthropic" if self.wire == "messages" else "openai"


# fmt: off
VENDORS = {
    "openai": Vendor(
        "openai", "responses", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",),
        default_model="gpt-6.2-sol", schema_with_tools=True,
    ),
    "openai-chat": Vendor(
        "openai", "chat", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",),
        quirks=(Quirk.COMPLETION_CAP,), schema_with_tools=True,
    ),
    "anthropic": Vendor(
        "anthropic", "messages", "https://api.anthropic.com", "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), default_model="claude-sonnet-5-5",
        schema_with_tools=True,
    ),
    "azure": Vendor(
        "azure", "responses", "", "AZURE_OPENAI_ENDPOINT", ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        schema_with_tools=True,
    ),
    "ollama": Vendor("ollama", "chat", "http://127.0.0.1:11434/v1", "OLLAMA_HOST", ("OLLAMA_API_KEY",)),
    "gemini": Vendor(
        "gemini", "chat", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"), default_model="gemini-3.8-flash", price_list="google",
        quirks=(Quirk.SIGNATURE_REQUIRED,),
    ),
    "openrouter": Vendor(
        "openrouter", "chat", "https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", ("OPENROUTER_API_KEY",),
        default_model="openrouter/auto",
    ),
    "deepseek": Vendor(
        "deepseek", "chat", "https://api.deepseek.com", "DEEPSEEK_BASE_URL", ("DEEPSEEK_API_KEY",),
        default_model="deepseek-v4-pro", quirks=(Quirk.REASONING_REQUIRED,),
    ),
    "kimi": Vendor(
        "kimi", "chat", "https://api.moonshot.ai/v1", "MOONSHOT_BASE_URL", ("MOONSHOT_API_KEY",),
        default_model="kimi-k3", price_list="moonshotai", quirks=(Quirk.REASONING_REQUIRED,),
    ),
    "groq": Vendor("groq", "chat", "https://api.groq.com/openai/v1", "GROQ_BASE_URL", ("GROQ_API_KEY",)),
    "mistral": Vendor(
        "mistral", "chat", "https://api.mistral.ai/v1", "MISTRAL_BASE_URL", ("MISTRAL_API_KEY",),
        quirks=(Quirk.ALTERNATING_ROLES,),
    ),
    "xai": Vendor("xai", "chat", "https://api.x.ai/v1", "XAI_BASE_URL", ("XAI_API_KEY",), price_list="x-ai"),
    "bedrock": Vendor(
        "bedrock", "messages", "", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", ("AWS_BEARER_TOKEN_BEDROCK",),
        price_list="aws", schema_with_tools=True, region_variables=("AWS_REGION", "AWS_DEFAULT_REGION"),
    ),
    "vertex": Vendor(
        "vertex", "messages", "", "ANTHROPIC_VERTEX_BASE_URL", (),
        price_list="google", schema_with_tools=True, region_variables=("CLOUD_ML_REGION",),
    ),
}
# fmt: on
_SIGN_IN_PACKAGES = {"bedrock": "boto3", "vertex": "google-auth"}


@dataclass(frozen=True)
class Endpoint:
    """An address and its key, read together so that one never changes without the other."""

    url: str = field(repr=False)
    key: str = field(default="", repr=False)
    url_source: str = "the client's base URL"
    key_source: str = "the client's key"
    query: str = field(default="", repr=False)
    """Such as "?api-version=1". It goes behind each request's path."""
    is_regional: bool = False
    """It is a cloud's own address for the user's region."""

    @property
    def host(self) -> str:
        return host_of(self.url)

    @property
    def shown(self) -> str:
        """The address without any credentials in it."""
        return urlsplit(self.url)._replace(netloc=self.host).geturl()


def locate(vendor: Vendor, settings: ModelSettings, needs_key: bool = True) -> Endpoint:
    if settings.client is not None:
        return _of_client(vendor, settings.client)
    names = vendor.key_variables
    variable = next(filter(from_environment, names), names[0] if names else "your Google credentials")
    address, mark, query = from_environment(vendor.url_variable).partition("?")
    query = "" if vendor.service == "azure" else mark + query  # Its versions are those of the older API.
    is_regional = bool(vendor.region_variables) and not address
    url = url_of(vendor, _regional_url(vendor) if is_regional else address)
    endpoint = Endpoint(url, from_environment(variable), vendor.url_variable, variable, query, is_regional)
    protect_headers(dict(parse_qsl(query[1:])))
    protect(endpoint.key)
    if not re.fullmatch(r"[ -~]*", endpoint.key):
        raise _unusable(vendor, f"{variable} holds characters that no key has", "Copy the key again.")
    if vendor.service == "vertex":
        _region(vendor)
        if not from_environment("ANTHROPIC_VERTEX_PROJECT_ID"):
            raise _unusable(vendor, "ANTHROPIC_VERTEX_PROJECT_ID is not set", "Set it to your project's id.")
    if needs_key and not endpoint.key and not protect_headers(settings.headers):
        if package := _SIGN_IN_PACKAGES.get(vendor.service):
            if not any(distributions(name=package)):
                hint = f'Run %pip install "kaji-nb[{vendor.service}]".'
                raise _unusable(vendor, f"Signing in to {vendor.service} needs the package {package}", hint)
        elif url == vendor.url and not is_loopback(url):
            hint = f"A server of your own goes in {vendor.url_variable}. {how_to_set(variable)}"
            raise _unusable(vendor, f"{variable} is not set", hint)
    return endpoint


def how_to_set(variable: str) -> str:
    """A key that is typed into a cell would be saved with the notebook."""
    line = f'import getpass, os; os.environ["{variable}"] = getpass.getpass()'
    return f"To give a key without saving it in the notebook, run: {line}"


def from_environment(name: str) -> str:
    return os.environ.get(name, "").strip()


def _region(vendor: Vendor) -> str:
    """It decides where the data goes, so there is no default."""
    region = next(filter(None, map(from_environment, vendor.region_variables)), "")
    if not re.fullmatch(r"[a-z0-9-]+", region):
        example = "us-east-1" if vendor.service == "bedrock" else "global or europe-west1"
        raise _unusable(
            vendor, f"{vendor.region_variables[0]} names no region", f"Set it to one, such as {example}."
        )
    return region


def _regional_url(vendor: Vendor) -> str:
    """As the SDK spells it, which is too slow to import for a preview."""
    region = _region(vendor)
    if vendor.service == "bedrock":
        return f"https://bedrock-mantle.{region}.api.aws/anthropic"
    hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    return f"https://{hosts.get(region, f'{region}-aiplatform')}.googleapis.com/v1"


def url_of(vendor: Vendor, address: str) -> str:
    url = address.rstrip("/") or vendor.url
    if not url:
        hint = "Set it to your resource, as in https://NAME.openai.azure.com."
        raise _unusable(vendor, f"{vendor.url_variable} is not set", hint)
    if vendor.service == "azure":
        url = re.sub(r"/openai(/.*)?$", "", url) + "/openai/v1"
    if vendor.service == "ollama":  # Its own client takes a bare host, with or without a port.
        if "://" not in url:
            url = f"http://{url}" if re.search(r":\d+(/|$)", url) else f"http://{url}:11434"
        url = url.removesuffix("/v1") + "/v1"
    if vendor.service == "groq" and url.count("/") == 2:  # Its own client takes a bare host.
        url += "/openai/v1"
    if vendor.wire == "messages" and vendor.service != "vertex":
        url = url.removesuffix("/messages").removesuffix("/v1")
    url = url.removesuffix("/chat/completions").removesuffix("/responses")
    if not origin(url):
        hint = "Write it in full, as in http://localhost:8000/v1."
        raise _unusable(vendor, f"{vendor.url_variable} is not an http or https URL", hint)
    protect(unquote(urlsplit(url).password or ""))
    return url


def _of_client(vendor: Vendor, client: object) -> Endpoint:
    packages = {base.__module__.partition(".")[0] for base in type(client).__mro__}
    if vendor.sdk not in packages or not hasattr(client, "post"):
        raise _unusable(
            vendor,
            f"The setting `client` holds a {type(client).__name__}, which cannot serve this model",
            f"Pass a client of the `{vendor.sdk}` package, or name a model that suits this one.",
        )
    protect_client(client)
    return Endpoint(str(getattr(client, "base_url", "")).rstrip("/"))


def _unusable(vendor: Vendor, message: str, hint: str) -> ProviderError:
    return ProviderError("config", message, service=vendor.service, hint=hint)
