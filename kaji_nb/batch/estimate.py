"""What a call of `map` would send and cost. Finding that out sends nothing."""

import json
from dataclasses import dataclass, replace
from itertools import chain
from math import floor, log10
from typing import Any, Protocol, runtime_checkable

from kaji_nb.batch.job import Job
from kaji_nb.batch.result import NotAColumn
from kaji_nb.core.keys import protect_environment, redact
from kaji_nb.core.text import counted, plain
from kaji_nb.events.extensions import Usage
from kaji_nb.events.session import Session
from kaji_nb.runtime.history import History
from kaji_nb.runtime.provider import Previewing, Provider, Request

BYTES_PER_TOKEN = 4
FRAMING = 10
"""Tokens that a vendor puts around the messages."""
TOKENS_PER_FIELD = 15
TOKENS_OF_TEXT = 100
"""The length of an answer, where no example and no earlier answer tells it."""


@runtime_checkable
class Priced(Protocol):
    def price(self, usage: Usage) -> float | None:
        """US dollars for one request, if that is known."""


@dataclass(frozen=True, repr=False)
class Estimate(NotAColumn):
    """What `dry_run=True` returns."""

    to_ask: int
    """The distinct items that have no answer yet."""
    cost: float | None
    """US dollars for those, roughly, or None if the price is unknown."""
    summary: str
    url: str = ""
    request: dict[str, Any] | None = None
    """The body for the first of them."""

    def __repr__(self) -> str:
        return f"<Estimate: {counted(self.to_ask, 'item')} to ask, {_dollars(self.cost)}>"

    def report(self) -> str:
        lines = [f"Nothing was sent. {self.summary}"]
        if self.request:
            lines.append(f"The first would POST to {self.url}:" if self.url else "The first would be:")
            lines.append(json.dumps(self.request, ensure_ascii=False, indent=2))
        return plain(redact("\n".join(lines)))


def estimate(job: Job) -> Estimate:
    task, pending, count = job.task, job.pending(), job.to_ask
    if not count:
        return Estimate(0, 0.0, f"None of the {counted(job.total, 'item')} is left to ask.")
    protect_environment()
    provider, (_, first) = task.provider(needs_key=False), next(pending)
    request = _request(job, provider, first)
    sent = [request.system, *(message.content for message in request.messages)]
    sent += (json.dumps([tool.name, tool.description, tool.parameters]) for tool in request.tools)
    around = sum(map(_tokens, sent)) - _tokens(first) + FRAMING
    items = sum(map(_tokens, chain([first], (text for _, text in pending))))
    each = Usage(input=round(around + items / count), output=round(_answer_tokens(job)))
    price = provider.price(each) if isinstance(provider, Priced) else None
    cost = None if price is None else price * count
    summary = (
        f"It would ask {provider.info.spec} about {counted(count, 'distinct item')} of {job.total:,}: "
        f"about {each.input * count:,} tokens in and {each.output * count:,} out, {_dollars(cost)}. "
        f"{'Tool steps, thinking' if request.tools else 'Thinking'} and repairs come on top."
    )
    if task.budget is not None:
        summary += f" The budget stops it at ${task.budget:g}."
    if isinstance(provider, Previewing):
        return Estimate(count, cost, summary, *provider.preview(request))
    messages = [{"role": message.role, "content": message.content} for message in request.messages]
    return Estimate(count, cost, summary, "", {"system": request.system, "messages": messages})


def _request(job: Job, provider: Provider, item: str) -> Request:
    runtime, answer = job.task.runtime(provider), job.task.answer
    draft = Session("map", max_event_bytes=runtime.limits.event_bytes)
    for event in runtime.opening(job.task.message(item), (), answer):
        draft.append(event, "dry-run")
    return replace(runtime.request(History(draft.events), answer), shared=redact(job.task.preface))


def _answer_tokens(job: Job) -> float:
    task = job.task
    known = [answer.text for answer in job.settled.answers.values()] or [text for _, text in task.examples]
    if known:
        return sum(map(_tokens, known)) / len(known) + 1
    guess = TOKENS_PER_FIELD * len(task.answer.schema["properties"]) if task.answer else TOKENS_OF_TEXT
    return min(guess, task.settings.max_tokens or guess)


def _tokens(text: str) -> float:
    return len(text.encode(errors="replace")) / BYTES_PER_TOKEN


def _dollars(cost: float | None) -> str:
    if cost is None:
        return "at an unknown price"
    return (
        f"roughly ${cost:,.2f}" if cost >= 0.1 or not cost else f"roughly ${cost:.{1 - floor(log10(cost))}f}"
    )
