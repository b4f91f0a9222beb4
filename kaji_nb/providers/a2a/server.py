"""HTTP to a remote agent, and what to tell the user when it fails."""

import re
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import unquote, urljoin

from kaji_nb.core.http import Origin, host_of, is_loopback, new_client, origin
from kaji_nb.core.keys import protect
from kaji_nb.formats.a2a.frames import refusal
from kaji_nb.providers.client import credentials, transport
from kaji_nb.providers.failures import Failure, Problem
from kaji_nb.providers.settings import ModelSettings, credential_headers
from kaji_nb.providers.vendors import from_environment
from kaji_nb.providers.wire.framing import Framing
from kaji_nb.providers.wire.reading import Json
from kaji_nb.runtime.provider import ErrorKind, ProviderError

TOKEN_VARIABLE = "A2A_TOKEN"
MAX_REDIRECTS = 3
MAX_RESPONSE_BYTES = 256 * 2**20
_ADVICE: dict[Problem, tuple[str, str]] = {
    "unreachable": ("Cannot reach {}", "Check the URL, and that the agent runs."),
    "unsent": ("The request to {} could not be sent", "Check any proxy variables, and SSL_CERT_FILE."),
    "silent": ("{} went silent", "Try again, or raise `read_timeout`."),
    "dropped": ("The answer from {} broke off", "Its task may still be running."),
    "unreadable": ("{} does not answer as an A2A agent", "Check the URL, or name the agent card's."),
    "oversized": ("{} sent more than can be taken in", "Ask it for less, or for a link to a file."),
    "refused": ("{} answered with an error", "Try again, or ask in another way."),
}


class Moved(Failure):
    """A redirect that is not followed."""


def plain_origin(url: str) -> Origin | None:
    """None for a URL with a login in it, which can make it look like another host's."""
    return origin(url) if not re.match(r"[^/]*//[^/?#]*@", url) else None


def failed(kind: ErrorKind, message: str, hint: str, **details: Any) -> ProviderError:
    return ProviderError(kind, message, service="a2a", hint=hint, **details)


class AgentServer:
    """The URL that the user named. Their credentials go only to its origin."""

    def __init__(self, url: str, settings: ModelSettings, token: str | None = None) -> None:
        self.url = _checked(url)
        self.host = host_of(self.url)
        self.settings = settings
        self._headers = {name.lower(): value.strip() for name, value in settings.headers.items()}
        own = (token or "").strip()
        token = (own or from_environment(TOKEN_VARIABLE)).removeprefix("Bearer ")
        protect(token)
        if not re.fullmatch(r"[ -~]*", token):
            raise failed("config", "The agent's token holds characters that no token has", "Copy it again.")
        self._credentials = credential_headers(self._headers)
        if own:
            self._headers["authorization"] = f"Bearer {token}"
        elif token and "authorization" not in self._headers:
            self._credentials[TOKEN_VARIABLE] = token

    def _headers_without(self, held_back: frozenset[str]) -> Json:
        headers = {name: value for name, value in self._headers.items() if name not in held_back}
        if TOKEN_VARIABLE in self._credentials.keys() - held_back:
            headers["authorization"] = f"Bearer {self._credentials[TOKEN_VARIABLE]}"
        return headers

    def owns(self, url: str) -> bool:
        return plain_origin(url) == origin(self.url)

    async def fetch(self, url: str, body: Json | None, headers: Json, take: Callable[[Json], None]) -> None:
        """GET, or POST `body`, and pass on each JSON object of the reply. What goes wrong is a `Failure`."""
        if not self.owns(url):
            return await self._fetch(url, body, headers, take)
        with credentials.sending(self._credentials, url) as held_back:
            return await self._fetch(url, body, self._headers_without(held_back) | headers, take)

    async def _fetch(self, url: str, body: Json | None, headers: Json, take: Callable[[Json], None]) -> None:
        http = await transport.load("httpx2")
        timeout = http.Timeout(self.settings.read_timeout, connect=transport.CONNECT_TIMEOUT)
        try:
            async with new_client(url, timeout=timeout) as client:
                for _ in range(MAX_REDIRECTS + 1):
                    method = "GET" if body is None else "POST"
                    async with client.stream(method, url, json=body, headers=headers) as response:
                        if not response.has_redirect_location:
                            return await _read(response, take)
                        target = urljoin(url, response.headers["location"])
                    if plain_origin(target) != origin(url) or (
                        body is not None and response.status_code < 307
                    ):
                        break
                    url = target
        except (http.RequestError, http.InvalidURL, OSError) as error:
            raise transport.network_failure(error) from None
        raise Moved(target, status=response.status_code)

    def explain(self, failure: Failure, url: str, sign_in: str = "") -> ProviderError:
        """`url` is where the request went, and `sign_in` what the agent's card says of credentials."""
        host, status = host_of(url), failure.status
        kind: ErrorKind = "network" if failure.problem in ("unreachable", "silent", "dropped") else "api"
        if isinstance(failure, Moved):
            cause, cure = "{} redirects elsewhere", "If you trust that place, name it as the agent's URL."
        elif status in (401, 403):
            sent = self._headers_without(credentials.held_back(self._credentials, self.url))
            kind, cause, cure = "auth", "{} wants credentials", self.how_to_sign_in(url, sign_in)
            if credential_headers(sent) and self.owns(url):
                cause = "{} refused the credentials"
                if status == 403:
                    cause = "{} does not let these credentials do this"
                    cure = "They lack a permission or a scope: ask whoever runs the agent for it."
        elif status == 429:
            kind, cause, cure = "rate_limit", "{} is limiting requests", failure.patience
        else:
            cause, cure = _ADVICE["unreadable" if status in (404, 405) else failure.problem]
        is_wrong_place = failure.problem == "unreachable" or failure.is_misdirected
        lasting = is_wrong_place or status in (401, 402, 403) or failure.asks_too_long
        message = failure.describe(cause.format(host))
        return failed(kind, message, cure, status=status, wait=failure.wait or 0, lasting=lasting)

    def how_to_sign_in(self, url: str, sign_in: str) -> str:
        if not self.owns(url):
            return f"Credentials go only to {self.host}. If you trust {url}, name it as the agent's URL."
        wanted = f"Its card asks for {sign_in}. " if sign_in else ""
        if held_back := " and ".join(sorted(credentials.held_back(self._credentials, url))):
            wanted += f"What is in {held_back} went to another address first, so it was not sent here. "
        return (
            f"{wanted}Put a bearer token in {TOKEN_VARIABLE}, or other credentials in the setting `headers`."
        )


async def _read(response: Any, take: Callable[[Json], None]) -> None:
    errors: list[Json] = []
    framing, size = Framing(take if response.is_success else errors.append), 0
    try:
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
                    raise Failure(
                        f"the reply is over the limit of {MAX_RESPONSE_BYTES >> 20} MB", problem="oversized"
                    )
                framing.feed(chunk)
                if errors:
                    break
        framing.close()
    except Failure:
        if response.is_success:
            raise
    if not response.is_success:
        raise refused(errors[0] if errors else {"error": response.reason_phrase}, response)


def refused(body: Json, response: Any = None) -> Failure:
    """Its `wording` holds the JSON-RPC code, or the reason by which REST names it."""
    error = body.get("error") or body.get("detail") or body
    details = error.get("details") if isinstance(error, dict) else None
    if response is None:
        return Failure(refusal(error)[1])
    return Failure(
        refusal(error)[1], status=response.status_code, label=str(details), headers=response.headers
    )


def _checked(url: str) -> str:
    url = url.strip() if isinstance(url, str) else ""
    if url and "://" not in url:
        with suppress(ValueError):
            url = f"http://{url}" if is_loopback(f"http://{url}") else f"https://{url}"
    if login := re.match(r"[^/]*//([^/]*)@", url):
        protect(unquote(login[1].rpartition(":")[2]))
        hint = f"Put a token in {TOKEN_VARIABLE}, or other credentials in the setting `headers`."
        raise failed("config", "The agent's URL holds credentials, which a notebook would keep", hint)
    if not origin(url):
        hint = "Write it in full, as in http://localhost:9999."
        raise failed("config", f"{url!r:.200} is not an http or https URL", hint)
    return url.partition("#")[0]
