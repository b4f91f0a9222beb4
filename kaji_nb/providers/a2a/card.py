"""Discovery: from an agent's card to the interface that we speak to."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin, urlsplit

import anyio

from kaji_nb.core.http import is_loopback
from kaji_nb.core.text import well_formed
from kaji_nb.providers.a2a.server import AgentServer, Moved, failed, plain_origin
from kaji_nb.providers.failures import Failure
from kaji_nb.providers.wire.reading import Json

CARD_TIMEOUT = 30
_HEADERS = {"a2a-version": "1.0", "accept": "application/json"}
_PATHS = (".well-known/agent-card.json", ".well-known/agent.json")
_SPOKEN = (("JSONRPC", "1"), ("JSONRPC", "0"), ("HTTP+JSON", "1"))


@dataclass(frozen=True)
class Interface:
    """Where and how an agent takes calls."""

    url: str
    is_rest: bool = False
    is_legacy: bool = False
    """It speaks 0.3."""
    tenant: str = ""
    streams: bool = True
    sign_in: str = ""
    """The credentials that the card asks for, in words."""
    about: str = ""
    extensions: tuple[str, ...] = ()
    """The URIs of those that it requires."""


async def discover(server: AgentServer) -> Interface:
    """Where there is no card, the URL is taken for the agent's JSON-RPC endpoint."""
    for url in _card_urls(server.url):
        found: list[Json] = []
        try:
            with anyio.fail_after(min(CARD_TIMEOUT, server.settings.read_timeout)):
                await server.fetch(url, None, _HEADERS, found.append)
        except TimeoutError:
            message = f"{server.host} did not send its agent card in time"
            raise failed("network", message, "Try again.") from None
        except Failure as failure:
            is_absent = failure.problem == "unreadable" or failure.status in (400, 404, 405, 410)
            if isinstance(failure, Moved) or not is_absent:
                raise server.explain(failure, url) from None
        if found and found[0].keys() & {"supportedInterfaces", "url"}:
            return _choose(found[0], server)
    return Interface(server.url)


def _card_urls(url: str) -> list[str]:
    parts = urlsplit(url)
    if parts.path.endswith(".json"):
        return [url]
    folders = dict.fromkeys([parts.path.rstrip("/"), ""])
    return [parts._replace(path=f"{folder}/{path}").geturl() for folder in folders for path in _PATHS]


def _choose(card: Json, server: AgentServer) -> Interface:
    offers = _objects(card.get("supportedInterfaces"))
    for old in (
        {"url": card.get("url"), "transport": card.get("preferredTransport")},
        *_objects(card.get("additionalInterfaces")),
    ):
        version = card.get("protocolVersion") or "0.3"
        offers.append(
            {"url": old.get("url"), "protocolBinding": old.get("transport"), "protocolVersion": version}
        )
    capabilities = next(iter(_objects([card.get("capabilities")])), {})
    required = [
        _words(each.get("uri")) for each in _objects(capabilities.get("extensions")) if each.get("required")
    ]
    usable, seen = [], []
    for offer in filter(lambda offer: isinstance(offer.get("url"), str), offers):
        binding = str(offer.get("protocolBinding") or "JSONRPC").upper()
        version = str(offer.get("protocolVersion") or "1.0")
        seen.append(f"{binding} {version}")
        if (binding, version.partition(".")[0]) in _SPOKEN and (url := _reachable(offer["url"], server.url)):
            usable.append(
                Interface(
                    url,
                    is_rest=binding != "JSONRPC",
                    is_legacy=version.startswith("0"),
                    tenant=_words(offer.get("tenant")),
                    streams=capabilities.get("streaming") is True,
                    sign_in=_sign_in(card.get("securitySchemes")),
                    about=_about(card),
                    extensions=tuple(required),
                )
            )
    if not usable:
        message = (
            f"The card of {server.host} has no interface that we speak: {_words(', '.join(seen)) or 'none'}"
        )
        raise failed("config", message, "It needs JSON-RPC (A2A 1.0 or 0.3), or HTTP+JSON (1.0).")
    return min(usable, key=lambda interface: (not server.owns(interface.url), interface.is_legacy))


def _reachable(offered: str, named: str) -> str | None:
    """Behind a proxy or in a container, an agent often gives the address that it has there."""
    try:
        url = urljoin(named, offered)
    except ValueError:
        return None
    theirs, ours = plain_origin(url), plain_origin(named)
    if not (theirs and ours):
        return None
    parts, home = urlsplit(url), urlsplit(named)
    is_inner = is_loopback(url) and (theirs[2] == ours[2] or not is_loopback(named))
    is_behind_tls = theirs[:2] == ("http", ours[1]) and ours[0] == "https"
    if is_inner or is_behind_tls or theirs[1] in ("0.0.0.0", "::"):
        return parts._replace(scheme=home.scheme, netloc=home.netloc).geturl()
    return url


def _sign_in(schemes: Any) -> str:
    ways = []
    for scheme in _objects(list(schemes.values())) if isinstance(schemes, dict) else ():
        # 0.3 has a field for the type, and 1.0 wraps the scheme in a key that names it.
        kind, body = (scheme["type"], scheme) if "type" in scheme else next(iter(scheme.items()), ("", {}))
        kind, body = str(kind).lower(), body if isinstance(body, dict) else {}
        if kind.startswith("apikey"):
            ways.append(f"a key in the {body.get('location') or body.get('in')} {body.get('name')}")
        elif kind.startswith("http"):
            ways.append(f"HTTP {body.get('scheme')} authentication")
        elif kind.startswith(("oauth", "openid")):
            ways.append("an OAuth access token")
    return _words(" or ".join(dict.fromkeys(ways)))


def _about(card: Json) -> str:
    skills = "; ".join(_words(s.get("description") or s.get("name")) for s in _objects(card.get("skills")))
    about = f"{_words(card.get('name'))}: {_words(card.get('description'))}"
    return (f"{about} Skills: {skills}" if skills else about)[:1000]


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _words(value: Any) -> str:
    return " ".join(filter(str.isprintable, well_formed(str(value or "")).split()))[:300]
