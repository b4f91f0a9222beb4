"""A failure as the user reads it: one line, with the cause and the cure."""

import re
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import urlsplit

from kaji_nb.core.http import proxy_variable
from kaji_nb.providers import failures
from kaji_nb.providers.failures import MAKE_ROOM, Failure, Problem
from kaji_nb.providers.vendors import how_to_set
from kaji_nb.providers.wire.base import Model
from kaji_nb.runtime.provider import ErrorKind, ProviderError

_KINDS: dict[Problem, ErrorKind] = {
    "refused": "api",
    "unreadable": "api",
    "oversized": "api",
    "unsent": "config",
}
_FILTERED = r"flagged|moderat|content.(filter|policy|management)"
_NO_STREAMING = r"^(?=.*\bstream(ing)?\b)(?=.*(support|verified|cannot|not allowed|must be false))"


class _Advice(NamedTuple):
    cause: str
    cure: str
    lasting: bool = False
    overflow: bool = False


def explain(failure: Failure, model: Model, held_back: Collection[str] = ()) -> ProviderError:
    kind = _KINDS.get(failure.problem, "network")
    if failure.status in (401, 403, 429) and not failure.is_overflow:
        kind = "rate_limit" if failure.status == 429 else "auth"
    cause, cure, lasting, overflow = _advise(failure, model)
    if held_back and kind == "auth":
        cause, cure = f"{model.endpoint.host} wants a key", _why_not_sent(held_back, model)
    return ProviderError(
        kind,
        failure.describe(cause),
        service=model.vendor.service,
        action="stream" if model.settings.stream else "request",
        status=failure.status,
        hint=cure,
        overflow=overflow,
        wait=failure.wait or 0,
        lasting=lasting or failure.asks_too_long,
    )


def _advise(failure: Failure, model: Model) -> _Advice:
    host = model.endpoint.host
    match failure.problem:
        case "unreachable":
            return _Advice(f"Cannot reach {host}", _way_through(failure, model), lasting=True)
        case "unsent":
            cure = "Check your sign-in or client, any proxy variables, and SSL_CERT_FILE."
            return _Advice(f"The request to {host} could not be sent", cure, lasting=True)
        case "silent":
            return _Advice(f"{host} went silent", "Try again, or raise the setting `read_timeout`.")
        case "dropped":
            return _Advice(f"The answer from {host} broke off", "Try again.")
        case "oversized":
            return _Advice(f"{host} sent too much", "Ask for less.")
        case "unreadable":
            cause = f"{host} sent something that is no answer to {model.spec}"
            return _Advice(cause, f"Check {_address(model)}.")
    return _on_access(failure, model) or _on_request(failure, model) or _on_server(failure, model)


def _why_not_sent(held_back: Collection[str], model: Model) -> str:
    key, url = model.endpoint.key_source, model.endpoint.url_source
    cure = f"What is in {' and '.join(sorted(held_back))} belongs to another address, so it was not sent."
    if key not in held_back:
        return f"{cure} Give this server a key of its own, or restart the kernel to use the same one."
    return (
        f"{cure} If this server takes the same key, export both it and {url} before you start Jupyter. "
        f"Else set {key} to its own. {how_to_set(key)}"
    )


def _way_through(failure: Failure, model: Model) -> str:
    url = model.endpoint.url_source
    if failure.says("certificate"):
        return "If your company signs its own certificates, set SSL_CERT_FILE to its bundle."
    if failure.says("wrong.version.number|record.layer"):
        return f"It seems to speak plain HTTP: begin {url} with http://."
    if model.settings.client is None and (proxy := proxy_variable(model.endpoint.url)):
        return f"Check {url}, and the proxy in {proxy}. To go round the proxy, add the host to NO_PROXY."
    return f"Check the network, that the server runs, and {url}."


def _on_access(failure: Failure, model: Model) -> _Advice | None:
    host, key, status = model.endpoint.host, model.endpoint.key_source, failure.status
    if status in (400, 403) and failure.says(_FILTERED):
        cure = "Ask in other words. If an earlier turn set it off, drop that with %kaji_reset."
        return _Advice(f"The content filter at {host} refused the request", cure)
    if status == 407 or (status == 403 and failure.is_web_page):
        cure = f"Check your proxy variables, any VPN, and {key}."
        return _Advice(f"A proxy or firewall blocked the request to {host}", cure, lasting=True)
    if status == 402 or failure.says(failures.NO_CREDIT):
        cure = "Add some, or choose another model."
        return _Advice(f"The account at {host} is out of credit", cure, lasting=True)
    if failure.says(failures.SPENT_QUOTA):
        named = re.search(r"[\w-]*(PerDay|spend_limit)[\w-]*", failure.wording)
        quota = f"quota {named[0]}" if named else "quota or spending limit"
        cure = "Raise it there, wait until it is renewed, or choose another model."
        return _Advice(f"The {quota} of the account at {host} is used up", cure, lasting=True)
    if failure.says(failures.OVER_ALLOWANCE):
        cause = f"This one request is over the tokens a minute that your plan at {host} allows"
        return _Advice(
            cause, "Send less in one turn, lower `max_tokens`, or raise the plan's limit.", overflow=True
        )
    if status in (401, 403) or (status == 400 and failure.says("api.key")):
        if not model.endpoint.key and model.settings.client is None:
            if model.vendor.region_variables:
                cure = f"Check whom you are signed in as, and that they may use {model.name} in this region."
                return _Advice(f"{host} refused your cloud credentials", cure, lasting=True)
            return _Advice(f"{host} wants a key", f"Set {key}. {how_to_set(key)}", lasting=True)
        cure = f"Check {key}, and that it may use {model.name}."
        return _Advice(f"{host} refused the key", cure, lasting=True)
    return _Advice(f"{host} is limiting requests", failure.patience) if status == 429 else None


def _on_request(failure: Failure, model: Model) -> _Advice | None:
    host, name = model.endpoint.host, model.name
    if model.settings.max_tokens and failure.says(failures.CAP_TOO_LARGE):
        cure = "Lower the setting `max_tokens`." + (f" {MAKE_ROOM}" if failure.is_overflow else "")
        cause = f"{name} has no room for an answer of {model.settings.max_tokens:,} tokens"
        return _Advice(cause, cure, overflow=failure.is_overflow)
    if failure.is_overflow:
        return _Advice(f"The conversation is too long for {name}", MAKE_ROOM, overflow=True)
    if model.vendor.wire == "chat" and failure.says(failures.NEEDS_RESPONSES):
        return _Advice(f"{name} needs the Responses API", f"Use openai:{name}.", lasting=True)
    if failure.says(failures.GARBLED_CALL):
        return _Advice(f"{name} wrote a call that {host} cannot read", "Ask again, or choose another model.")
    if failure.says(failures.NO_TOOLS):
        return _Advice(f"{name} cannot use tools", "Ask with --no-tools, or choose another model.")
    if failure.says(failures.NO_MODEL) or (failure.status == 404 and name in failure.text.split()):
        cure = f"Run `ollama pull {name}`." if model.vendor.service == "ollama" else "Check its name."
        return _Advice(f"{host} has no model {name}", cure, lasting=True)
    if failure.status == 400 and failure.says(_NO_STREAMING) and model.settings.stream:
        return _Advice(f"{host} will not stream {name}", "Turn the setting `stream` off.", lasting=True)
    return None


def _on_server(failure: Failure, model: Model) -> _Advice:
    host = model.endpoint.host
    if failure.is_misdirected or failure.says("unexpected endpoint"):  # LM Studio says so with status 200.
        other = f", or try openai-chat:{model.name}" if model.vendor.wire == "responses" else ""
        cure = f"Check the model's name and {_address(model)}{other}."
        return _Advice(f"{host} does not serve {model.spec} there", cure, lasting=True)
    if 400 <= (failure.status or 0) < 500 and failure.status not in (408, 409):
        cure = "Check the model's settings, or choose another model."
        if failure.says(failures.UNKNOWN_FIELD):
            cure += ' To leave a field out, set `extra_body` to {"FIELD": None}.'
        return _Advice(f"{host} refused the request", cure)
    cure = failure.patience if failure.asks_too_long else "Try again later, or choose another model."
    return _Advice(f"{host} failed", cure)


def _address(model: Model) -> str:
    lacks_version = model.vendor.url.endswith("/v1") and not urlsplit(model.endpoint.url).path
    return model.endpoint.url_source + (", which for most servers ends in /v1" if lacks_version else "")
