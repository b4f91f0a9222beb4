"""Gmail: search, read and send, in the account that the user has connected."""

import base64
import html
import re
from collections.abc import Iterator
from contextlib import suppress
from email.header import Header
from email.message import Message
from email.mime.text import MIMEText
from email.policy import compat32
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from kaji_nb.core.text import lines_of_html
from kaji_nb.integrations.google_account import GoogleAccount
from kaji_nb.integrations.pack import Integration
from kaji_nb.integrations.service import Service, clip_bytes, mutates, reads
from kaji_nb.runtime.tools import ToolContext

Json = dict[str, Any]

ACCOUNT = GoogleAccount("gmail", [f"https://www.googleapis.com/auth/gmail.{s}" for s in ("readonly", "send")])
API = Service("Gmail", "https://gmail.googleapis.com", "Run `kaji-nb connect gmail` in a terminal.")
_MESSAGES = "/gmail/v1/users/me/messages"
_HEADERS = ("from", "to", "cc", "subject", "date")
_ADDRESS = re.compile(r"[\w.+'&=%#-]+@[A-Za-z0-9.-]+", re.ASCII)


def _recipients(text: str) -> str:
    """Bare addresses only: a display name could make the approval read as someone else."""
    addresses = [address.strip() for address in text.split(",")]
    if text and not all(map(_ADDRESS.fullmatch, addresses)):
        raise ValueError("give addresses without names, with commas between: a@example.com, b@example.com")
    return ", ".join(addresses)


Recipients = Annotated[str, Field(max_length=4096), AfterValidator(_recipients)]


@reads
async def list_messages(
    context: ToolContext,
    query: Annotated[str, Field(min_length=1, max_length=1024)] | None = None,
    max_results: Annotated[int, Field(ge=1, le=100)] = 10,
    page_token: Annotated[str, Field(min_length=1, max_length=2048)] | None = None,
) -> Json:
    """List the ids of messages. `query` is as in Gmail's search box, such as `is:unread newer_than:7d`."""
    params = {"q": query, "maxResults": max_results, "pageToken": page_token}
    async with ACCOUNT.authorized(context.principal) as headers:
        return await API.read(_MESSAGES, _page, params=params, headers=headers)


@reads
async def get_message(
    context: ToolContext, message_id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")]
) -> Json:
    """Read a message's headers and text, without attachments."""
    async with ACCOUNT.authorized(context.principal) as headers:
        return await API.read(f"{_MESSAGES}/{message_id}", _message, headers=headers)


@mutates
async def send_message(
    context: ToolContext,
    to: Annotated[Recipients, Field(min_length=1)],
    subject: Annotated[str, Field(max_length=900, pattern=r"^[^\x00-\x1f\x7f]*$")],
    body: Annotated[str, Field(max_length=100_000)],
    cc: Recipients = "",
) -> Json:
    """Send a plain-text message. `to` and `cc` are addresses without names, with commas between."""
    mail = MIMEText(re.sub(r"\r\n?|\n", "\r\n", body), "plain", "utf-8")
    mail["To"] = to
    if cc:
        mail["Cc"] = cc
    # Always encoded, so that it arrives just as it was approved.
    mail["Subject"] = Header(subject, "utf-8", header_name="Subject").encode()
    raw = base64.urlsafe_b64encode(mail.as_bytes(policy=compat32.clone(linesep="\r\n"))).decode()
    async with ACCOUNT.authorized(context.principal) as headers:
        return await API.mutate(f"{_MESSAGES}/send", _ids, json={"raw": raw}, headers=headers)


gmail = Integration(
    "gmail",
    [list_messages, get_message, send_message],
    description="Searches, reads and sends mail in a Gmail account.",
    needs="kaji-nb[gmail], and `kaji-nb connect gmail` with GOOGLE_CLIENT_ID and GOOGLE_CLIENT_SECRET",
    account=ACCOUNT,
)


def _ids(message: Json) -> Json:
    return {"id": message["id"], "thread_id": message.get("threadId")}


def _page(reply: Json | None) -> Json:
    reply = {} if reply is None else reply
    extras = {
        "result_size_estimate": reply.get("resultSizeEstimate"),
        "next_page_token": reply.get("nextPageToken"),
    }
    messages = [_ids(message) for message in reply.get("messages", [])]  # An empty list is left out.
    return {"messages": messages, **{name: value for name, value in extras.items() if value is not None}}


def _message(reply: Json) -> Json:
    payload = reply.get("payload", {})
    parts = [part for kind in ("text/plain", "text/html") for part in _parts(payload, kind)]
    body, is_cut = clip_bytes(next((text for text in map(_text, parts) if text.strip()), ""))
    is_elsewhere = not body and any("attachmentId" in part.get("body", {}) for part in parts)
    headers = _headers(payload)
    return {
        **_ids(reply),
        "snippet": html.unescape(reply.get("snippet", "")),
        "headers": {name: clip_bytes(headers[name], 2048)[0] for name in _HEADERS if name in headers},
        "body": body,
        "body_truncated": is_cut or is_elsewhere,
    }


def _headers(part: Json) -> dict[str, str]:
    return {header["name"].lower(): header.get("value", "") for header in reversed(part.get("headers", []))}


def _parts(part: Json, kind: str) -> Iterator[Json]:
    if not part.get("filename"):
        if part.get("mimeType", "").lower() == kind:
            yield part
        for child in part.get("parts", []):
            yield from _parts(child, kind)


def _text(part: Json) -> str:
    data = base64.urlsafe_b64decode(part.get("body", {}).get("data", "") + "==")
    text = data.decode(errors="replace")
    if re.search("[\ufffd\x00\x1b]", text):  # What is valid as UTF-8 is that, whatever its label says.
        label = Message()
        label["Content-Type"] = _headers(part).get("content-type", "text/plain")
        with suppress(LookupError):
            text = data.decode(label.get_content_charset("utf-8"), errors="replace")
    if part["mimeType"].lower() == "text/html":
        broken = re.sub(r"(?i)(?=<(?:br|p|div|tr|li|h\d)\b)", "\n", text).replace("</td>", " </td>")
        return "\n".join(lines_of_html(broken))
    return text.replace("\r\n", "\n")
