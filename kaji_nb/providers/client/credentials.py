"""A credential goes to one origin: the one that it was set for, or else the first that it went to."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from kaji_nb.core.http import Origin, is_loopback, origin
from kaji_nb.providers.failures import Failure
from kaji_nb.providers.settings import credential_headers
from kaji_nb.providers.vendors import from_environment, url_of
from kaji_nb.providers.wire.base import Model
from kaji_nb.runtime.provider import ProviderError

Credentials = Mapping[str, str]
"""Secrets, by the name of the variable or header that holds each."""

SDK_VARIABLES = {
    "openai": ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS"),
    "anthropic": ("ANTHROPIC_CUSTOM_HEADERS",),
}
"""What each SDK adds to a request by itself. They are meant for its own vendor."""

_homes: dict[tuple[str, str], set[Origin | None]] = {}


def set_for(credentials: Credentials, url: str) -> None:
    for credential in credentials.items():
        _homes.setdefault(credential, set()).add(origin(url))


def held_back(credentials: Credentials, url: str) -> frozenset[str]:
    """The names of those that belong to another origin."""
    place = origin(url)
    return frozenset(
        name for name, secret in credentials.items() if place not in _homes.get((name, secret), [place])
    )


@contextmanager
def sending(credentials: Credentials, url: str) -> Iterator[frozenset[str]]:
    """Around a request. Gives the names to leave out of it. The others belong to its origin from now on."""
    new = {name: secret for name, secret in credentials.items() if (name, secret) not in _homes}
    set_for(new, url)
    try:
        yield held_back(credentials, url)
    except Failure as failure:
        if failure.problem in ("unreachable", "unsent"):  # They went nowhere, as with a mistyped address.
            for credential in new.items():
                _homes.pop(credential, None)
        raise


def of_model(model: Model) -> Credentials:
    """Those exported before this process started are set for the address that was in force then."""
    vendor, endpoint = model.vendor, model.endpoint
    found = credential_headers(model.settings.headers)
    if endpoint.key_source not in vendor.key_variables or endpoint.is_regional:
        return found
    variables = {name: from_environment(name) for name in SDK_VARIABLES.get(vendor.service, ())}
    variables = {
        name: value for name, value in (variables | {endpoint.key_source: endpoint.key}).items() if value
    }
    at_start = _environment_at_start()
    if exported := {
        name: value for name, value in variables.items() if at_start.get(name, "").strip() == value
    }:
        try:
            if address := at_start.get(vendor.url_variable, "").strip():
                set_for(exported, url_of(vendor, address))
            elif vendor.region_variables or (vendor.url and not is_loopback(vendor.url)):
                set_for(exported, vendor.url)
        except ProviderError:  # That address was no address.
            pass
    return found | variables


@cache
def _environment_at_start() -> Mapping[str, str]:
    """A cell may have changed `os.environ` before this package was loaded."""
    try:
        import psutil

        return dict(psutil.Process().environ())
    except Exception:
        return dict(os.environ)
