"""GitHub: code and issues of the repositories that the user has listed."""

import base64
import binascii
import os
import re
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import AfterValidator, Field

from kaji_nb.core.decoding import decode_text
from kaji_nb.core.errors import usage
from kaji_nb.core.keys import protect
from kaji_nb.integrations.pack import Integration
from kaji_nb.integrations.service import MAX_TEXT_BYTES, Service, clip_bytes, mutates, reads
from kaji_nb.runtime.tools import ToolError

Json = dict[str, Any]

ALLOW_LIST = "KAJI_GITHUB_REPOSITORIES"
API = Service("GitHub", "https://api.github.com", "Set GITHUB_TOKEN to a valid token.")
_REPOSITORY = re.compile(r"[\w-]+/(?!\.\.?$)[\w.-]+", re.ASCII)


def github() -> Integration:
    names = os.environ.get(ALLOW_LIST, "").replace(",", " ").split()
    for name in names:
        if not _REPOSITORY.fullmatch(name):
            hint = "Write each as OWNER/NAME, with commas between."
            raise usage(f"{name!r} in {ALLOW_LIST} is not a repository", hint)
    return _pack(tuple(names))


def _refusal(message: str) -> ToolError:
    return ToolError(message, code="INTEGRATION_POLICY_REJECTED", retryable=False, outcome="not_started")


def _within_repository(query: str) -> str:
    if re.search(r"\b(repo|org|user|owner|enterprise):", query, re.I):
        raise _refusal("A query cannot hold repo:, org: or user:. Use `repository`.")
    return query


def _plain_path(path: str) -> str:
    if (path := path.removeprefix("./").strip("/")) in ("", "."):
        return ""
    if {"", ".", ".."} & set(path.split("/")):
        raise _refusal("A path starts at the root of the repository, as src/main.py does, and has no . or ..")
    return path


def _short(body: str) -> str:
    if len(body.encode()) > 16_384:
        raise ValueError("a body can have 16,384 bytes at most")
    return body


Query = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_within_repository)]
FilePath = Annotated[
    str, Field(description="Empty for the root", max_length=512), AfterValidator(_plain_path)
]
Body = Annotated[str, Field(max_length=16_384), AfterValidator(_short)]
Number = Annotated[int, Field(ge=1)]
PerPage = Annotated[int, Field(ge=1, le=20)]


@lru_cache(maxsize=1)
def _pack(allowed: tuple[str, ...]) -> Integration:
    choices = ", ".join(allowed) or f"none, until the user sets {ALLOW_LIST}"

    def listed(repository: str) -> str:
        """As a validator it runs before the approval, and again after an edit."""
        for name in allowed:
            if name.lower() == repository.lower():
                return name
        raise _refusal(f"{repository[:200]} is not in {ALLOW_LIST}. Allowed: {choices}.")

    Repository = Annotated[str, Field(description=f"owner/name. Allowed: {choices}"), AfterValidator(listed)]

    @reads
    async def search_code(
        repository: Repository,
        query: Query,
        page: Annotated[int, Field(ge=1, le=50)] = 1,
        per_page: PerPage = 10,
    ) -> Json:
        """Search the code on a repository's default branch."""

        def shape(reply: Json) -> Json:
            # No operator in a query can bring in code from elsewhere.
            items = [i for i in reply["items"] if i["repository"]["full_name"].lower() == repository.lower()]
            return {"total_count": reply["total_count"], "items": [_match(item) for item in items]}

        params = {"q": f"repo:{listed(repository)} {query}", "page": page, "per_page": per_page}
        return await API.read("/search/code", shape, params=params, headers=_headers(".text-match"))

    @reads
    async def get_file(
        repository: Repository,
        path: FilePath = "",
        ref: Annotated[str, Field(min_length=1, max_length=100)] | None = None,
    ) -> Json:
        """Read a text file of up to 48 KiB, or list a folder. `ref` is a branch, tag or commit."""
        url = f"/repos/{listed(repository)}/contents/{quote(_plain_path(path))}".rstrip("/")
        return await API.read(url, _file, params={"ref": ref}, headers=_headers())

    @reads
    async def list_issues(
        repository: Repository,
        state: Literal["open", "closed", "all"] = "open",
        page: Annotated[int, Field(ge=1, le=1000)] = 1,
        per_page: PerPage = 10,
    ) -> Json:
        """List issues and pull requests, newest first. A full page means that there may be another."""
        params = {"state": state, "page": page, "per_page": per_page}
        return await API.read(f"/repos/{listed(repository)}/issues", _page, params=params, headers=_headers())

    @reads
    async def get_issue(repository: Repository, issue_number: Number) -> Json:
        """Read one issue, without its comments."""
        url = f"/repos/{listed(repository)}/issues/{issue_number:d}"
        return await API.read(url, _issue, headers=_headers())

    @mutates
    async def create_issue(
        repository: Repository, title: Annotated[str, Field(min_length=1, max_length=256)], body: Body = ""
    ) -> Json:
        """Open an issue. `body` is Markdown."""
        url = f"/repos/{listed(repository)}/issues"
        return await API.mutate(url, _issue, json={"title": title, "body": body}, headers=_headers())

    @mutates
    async def add_comment(
        repository: Repository, issue_number: Number, body: Annotated[Body, Field(min_length=1)]
    ) -> Json:
        """Comment on an issue or a pull request. `body` is Markdown."""
        url = f"/repos/{listed(repository)}/issues/{issue_number:d}/comments"
        return await API.mutate(url, _comment, json={"body": body}, headers=_headers())

    return Integration(
        "github",
        [search_code, get_file, list_issues, get_issue, create_issue, add_comment],
        description="Reads code and issues on GitHub, opens issues and comments on them.",
        needs=f"GITHUB_TOKEN, and {ALLOW_LIST}=OWNER/NAME,...",
    )


def _headers(variant: str = "") -> dict[str, str]:
    token = os.environ.get("GITHUB_TOKEN", "").strip()
    protect(token)
    if not re.fullmatch(r"[!-~]+", token):
        raise ToolError(
            f"There is no token. {API.sign_in}", code="INTEGRATION_AUTH_REQUIRED", retryable=False
        )
    return {
        "Authorization": f"Bearer {token}",
        "Accept": f"application/vnd.github{variant}+json",
        "X-GitHub-Api-Version": "2022-11-28",
        "User-Agent": "kaji-nb",
    }


def _match(item: Json) -> Json:
    fragments = "\n…\n".join(match.get("fragment", "") for match in item.get("text_matches", []))
    return {"path": item["path"], "sha": item["sha"], "fragment": clip_bytes(fragments, 1024)[0]}


def _file(reply: Json | list[Json]) -> Json:
    if isinstance(reply, list):
        return {"entries": [entry["path"] + "/" * (entry["type"] == "dir") for entry in reply]}
    content = None
    if reply.get("encoding") == "base64" and reply["size"] <= MAX_TEXT_BYTES:
        with suppress(binascii.Error):
            decoded = decode_text(base64.b64decode(reply["content"]))
            content = decoded.text if decoded and not decoded.is_guess else None
    facts = {name: reply[name] for name in ("path", "sha", "size")}
    return {**facts, "content": content, "content_omitted": content is None}


def _heading(issue: Json) -> Json:
    heading = {name: issue[name] for name in ("number", "state", "title")}
    return {**heading, "is_pull_request": True} if issue.get("pull_request") else heading


def _page(issues: list[Json]) -> Json:
    if not isinstance(issues, list):
        raise TypeError
    return {"items": [{**_heading(i), "body_preview": clip_bytes(i.get("body"), 1024)[0]} for i in issues]}


def _issue(issue: Json) -> Json:
    body, is_cut = clip_bytes(issue.get("body"))
    return {**_heading(issue), "body": body, "body_truncated": is_cut, "url": issue["html_url"]}


def _comment(comment: Json) -> Json:
    return {"id": comment["id"], "url": comment["html_url"]}
