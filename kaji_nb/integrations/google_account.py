"""A Google account: consent in the browser, and its grant in the system keyring."""

import json
import os
import time
import webbrowser
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import anyio

from kaji_nb.core.errors import KajiError
from kaji_nb.core.http import is_direct
from kaji_nb.core.keys import protect
from kaji_nb.integrations.service import TIMEOUT, Refusal, Service
from kaji_nb.runtime.tools import ToolError

CONSENT_URL = "https://accounts.google.com/o/oauth2/auth"
CONSENT_TIMEOUT = 300
OAUTH = Service("Google", "https://oauth2.googleapis.com", "Check the OAuth client, and connect again.")
_KEYRING = "kaji-nb"
_INSTALL = 'Run pip install "kaji-nb[gmail]".'


@dataclass(frozen=True, repr=False)
class _Grant:
    """It holds the client too, so that a kernel needs no variables."""

    client_id: str
    client_secret: str
    refresh_token: str
    state: str = "active"
    version: int = 1


class GoogleAccount:
    """Each principal has a grant of their own."""

    def __init__(self, pack: str, scopes: list[str]) -> None:
        self._pack, self._scopes = pack, scopes
        self._access: dict[_Grant, tuple[str, float]] = {}

    @asynccontextmanager
    async def authorized(self, principal: str) -> AsyncIterator[dict[str, str]]:
        """The keyring is read each time, so that disconnecting reaches a running kernel."""
        option = "" if principal == "user" else f" --principal {principal}"
        cure = f"Run `kaji-nb connect {self._pack}{option}` in a terminal."
        try:
            grant = await anyio.to_thread.run_sync(self._load, principal, abandon_on_cancel=True)
        except KajiError as error:
            raise ToolError(str(error), code=error.code, retryable=False) from None
        if grant is None or grant.state != "active":
            raise ToolError(
                f"No account is connected. {cure}", code="INTEGRATION_AUTH_REQUIRED", retryable=False
            )
        if self._access.get(grant, ("", 0))[1] < time.time() + 60:
            self._access[grant] = await _refresh(grant, cure)
        try:
            yield {"Authorization": f"Bearer {self._access[grant][0]}"}
        except Refusal as error:
            if error.code == "INTEGRATION_AUTH_REQUIRED":
                self._access.pop(grant, None)
            raise

    def connect(self, principal: str, *, open_browser: bool, port: int) -> str:
        client = [os.environ.get(name, "").strip() for name in ("GOOGLE_CLIENT_ID", "GOOGLE_CLIENT_SECRET")]
        if not all(client):
            hint = "Create an OAuth client of the type Desktop app in the Google Cloud console, and set both."
            raise _failure("GOOGLE_CLIENT_ID or GOOGLE_CLIENT_SECRET is not set", hint)
        protect(client[1])
        self._load(principal)  # Without a keyring, consent would be in vain.
        token = self._consent(client[0], client[1], open_browser and _has_browser(), port)
        self._save(principal, _Grant(client[0], client[1], token))
        return "Connected. The grant is in the system keyring."

    def disconnect(self, principal: str, *, force_local: bool) -> str:
        if (grant := self._load(principal)) is None:
            return "No account is connected."
        if not force_local:
            self._save(principal, replace(grant, state="revocation_pending"))
            try:
                anyio.run(partial(OAUTH.read, "/revoke", bool, "POST", data={"token": grant.refresh_token}))
            except ToolError as error:
                is_gone_already = isinstance(error, Refusal) and error.reason == "invalid_token"
                if not is_gone_already:
                    hint = "The grant is no longer used. Run this again to revoke it, or add --force-local."
                    raise _failure(error.message, hint) from None
        with _keyring() as keyring:
            keyring.delete_password(_KEYRING, f"{self._pack}:{principal}")
        if force_local:
            return "The grant is deleted here. Revoke it at https://myaccount.google.com/connections."
        return "Disconnected. The grant is revoked and deleted."

    def _consent(self, client_id: str, client_secret: str, open_browser: bool, port: int) -> str:
        try:
            from google_auth_oauthlib.flow import InstalledAppFlow
        except ImportError as error:
            raise _failure(str(error), _INSTALL) from None
        client = {"client_id": client_id, "client_secret": client_secret}
        urls = {"auth_uri": CONSENT_URL, "token_uri": f"{OAUTH.origin}/token"}
        flow = InstalledAppFlow.from_client_config(
            {"installed": client | urls}, self._scopes, autogenerate_code_verifier=True
        )
        flow.oauth2session.trust_env, flow.oauth2session.max_redirects = not is_direct(OAUTH.origin), 0
        flow.fetch_token = partial(
            flow.fetch_token, timeout=TIMEOUT, verify=os.environ.get("SSL_CERT_FILE") or None
        )
        try:
            credentials = flow.run_local_server(
                "127.0.0.1",
                port=port,
                open_browser=open_browser,
                timeout_seconds=CONSENT_TIMEOUT,
                authorization_prompt_message="Give your consent at this address:\n{url}",
                success_message="You can close this tab, and go back to the terminal.",
                prompt="consent",  # Else Google sends a refresh token only the first time.
            )
        except Warning:  # oauthlib's way to say that the scopes differ.
            raise _failure("Not every permission was granted", "Connect again, and tick all boxes.") from None
        except Exception as error:
            raise _failure(f"Consent was not completed: {error}", "Nothing was stored. Try again.") from None
        if not credentials.refresh_token:
            raise _failure("Google gave no lasting grant", "Use an OAuth client of the type Desktop app.")
        return str(credentials.refresh_token)

    def _load(self, principal: str) -> _Grant | None:
        with _keyring() as keyring:
            text = keyring.get_password(_KEYRING, f"{self._pack}:{principal}")
        try:
            grant = _Grant(**json.loads(text))
            protect(grant.client_secret)
            protect(grant.refresh_token)
        except (TypeError, ValueError, AttributeError):  # Connecting replaces what cannot be read.
            return None
        return grant if grant.version == 1 else None

    def _save(self, principal: str, grant: _Grant) -> None:
        protect(grant.refresh_token)
        with _keyring() as keyring:
            keyring.set_password(_KEYRING, f"{self._pack}:{principal}", json.dumps(asdict(grant)))
        if self._load(principal) != grant:
            raise _failure(
                "The keyring did not keep the grant", "Check that it is not turned off: keyring diagnose."
            )


async def _refresh(grant: _Grant, cure: str) -> tuple[str, float]:
    def shape(reply: dict[str, Any]) -> tuple[str, float]:
        protect(reply["access_token"])
        return reply["access_token"], time.time() + float(reply["expires_in"])

    form = {name: getattr(grant, name) for name in ("client_id", "client_secret", "refresh_token")}
    try:
        return await OAUTH.read("/token", shape, "POST", data={**form, "grant_type": "refresh_token"})
    except Refusal as error:
        if error.retryable:
            raise
        message = f"Google no longer accepts the grant ({error.reason}). {cure}"
        raise ToolError(message, code="INTEGRATION_AUTH_REQUIRED", retryable=False) from None


@contextmanager
def _keyring() -> Iterator[Any]:
    try:
        import keyring

        yield keyring
    except ImportError as error:
        raise _failure(str(error), _INSTALL) from None
    except Exception as error:  # Each backend has its own kinds.
        hint = "Unlock it. A server without a desktop needs a backend: see the keyring package's manual."
        raise _failure(f"The system keyring cannot be used ({type(error).__name__})", hint) from None


def _has_browser() -> bool:
    try:
        return bool(webbrowser.get())
    except webbrowser.Error:
        return False


def _failure(message: str, hint: str) -> KajiError:
    return KajiError("INTEGRATION_AUTH_ERROR", message, hint=hint)
