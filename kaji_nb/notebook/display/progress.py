"""The card of a `map`: how far it is, a sample of its results, and what its output stores."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from kaji_nb.batch.items import text_of
from kaji_nb.batch.job import Job
from kaji_nb.core.keys import protect_environment, redact
from kaji_nb.core.text import plain, well_formed
from kaji_nb.transcript.outputs import text_html
from kaji_nb.transcript.text import dollars, duration

MAX_STORED = 2_000_000
"""Bytes of a record in a notebook. That is room for 100,000 labels."""
ROWS = 5
CANDIDATES = 50
"""The sample is the first rows of these that have an answer, so one slow or failed item leaves no gap."""
REASONS = 3
WIDTH = 70
LEFT = 'style="text-align:left"'


class ProgressCard:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._is_over = False
        self._ending = self._storage = ""
        protect_environment()
        self._candidates: dict[str, str] = {}
        for key, item in zip(job.keys, job.items.each(), strict=False):
            if key and key not in self._candidates:
                self._candidates[key] = _brief(text_of(item) or "")
                if len(self._candidates) == CANDIDATES:
                    break

    def close(self, *, stopped: bool, is_stored: bool) -> None:
        job = self._job
        self._is_over = True
        if job.asked < job.to_ask and not job.settled.budgets:
            self._ending = "Stopped" if stopped else "Failed"
        if is_stored:
            what = "every answer and error" if job.failed else "every answer"
            self._storage = f"This output stores {what} for replay, with digests in place of the items."
        elif job.done or job.failed:
            tapes = [path for path in job.journals if path != job.expendable]
            cure = f"They are in {tapes[0].name}." if tapes else 'To keep them, pass tape="FILE.jsonl".'
            self._storage = f"The answers are over {MAX_STORED / 1e6:g} MB, so this output omits them. {cure}"

    def html(self) -> str:
        job = self._job
        amount = f'max="{max(job.total, 1)}" value="{job.done + job.failed + job.missing}"'
        bar = f'<progress aria-label="Items" {amount}></progress>'
        parts = [f'<p class="k-progress">{bar} {text_html(self._counts())}</p>']
        if sample := self._sample():
            rows = "".join(_row("td", *row) for row in sample)
            parts.append(f"<table><thead>{_row('th', 'Item', 'Answer')}</thead><tbody>{rows}</tbody></table>")
        parts += (f'<p class="k-note k-warning">{text_html(note)}</p>' for note in self._notes())
        foot = "<br>".join(map(text_html, self._foot()))
        return f'<div>{"".join(parts)}<p class="k-foot"><small>{foot}</small></p></div>'

    def text(self) -> str:
        sample = (f"  {item} → {answer}" for item, answer in self._sample())
        return plain("\n".join([self._counts(), *sample, *self._notes(), *self._foot()]))

    def _counts(self) -> str:
        job = self._job
        others = {"failed": job.failed, "missing": job.missing, "reused": job.to_ask and job.reused}
        rest = (f"{count:,} {word}" for word, count in others.items() if count)
        return " · ".join([f"{job.done:,} of {job.total:,} done", *rest])

    def _sample(self) -> list[tuple[str, str]]:
        answers = self._job.settled.answers
        answered = ((item, answers[key].text) for key, item in self._candidates.items() if key in answers)
        return [(item, self._shown(text)) for item, text in islice(answered, ROWS)]

    def _shown(self, text: str) -> str:
        """From the model's text, since an object's own may differ from run to run."""
        if self._job.task.answer:
            with suppress(ValueError, RecursionError):
                value = json.loads(text)
                value = value["value"] if isinstance(value, dict) and list(value) == ["value"] else value
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return _brief(text)

    def _notes(self) -> Iterator[str]:
        job = self._job
        if job.info and not job.task.model:
            yield f"No model is set, so this uses {job.info.spec} on {job.info.host}."
        if job.info and job.info.note:
            yield job.info.note
        yield from job.notices
        if self._is_over:  # In the order of the items, so that a replay shows the same.
            reasons = Counter(str(job.settled.errors[key]) for key in job.keys if key in job.settled.errors)
            yield from (f"{count:,} failed: {reason}" for reason, count in reasons.most_common(REASONS))
            if len(reasons) > REASONS:
                yield "There are more reasons in .errors."
            if self._ending == "Stopped" or (job.done and (self._ending or job.failed)):
                yield "Run it again to ask only for what is missing."
            return
        if job.throttle.is_closed:
            yield "Waiting for the answers that are already paid for. Stop again to leave them."
        if job.latest_error:
            yield f"The latest failure: {job.latest_error}"
        if job.throttle.is_slowed:
            yield f"The server is limiting requests, so {int(job.throttle.limit)} go at a time."

    def _foot(self) -> list[str]:
        job = self._job
        models = ", ".join(job.models) or job.task.spec
        models = "scripted answers, not a model's" if models == "scripted" else models
        if not job.to_ask:
            facts = ["Replayed" if job.done or job.failed else "", models, "no request sent"]
        else:
            elapsed = (job.ended or time.monotonic()) - job.began if job.began else 0
            facts = [self._ending, models, job.info.host if job.info else ""]
            if job.asked and elapsed:
                rate = job.asked / elapsed
                left = f"{duration((job.to_ask - job.asked) / rate)} left"
                speed = f"{rate:,.0f} items/s" if rate >= 10 else f"{rate:.2g} items/s"
                facts += [speed, duration(elapsed) if self._is_over else left]
                facts += [dollars(job.cost)] if job.done or job.cost else []
        return list(filter(None, [" · ".join(filter(None, facts)), self._storage]))


def _brief(text: str) -> str:
    line = " ".join(well_formed(redact(text)[: 20 * WIDTH]).split())
    return line if len(line) <= WIDTH else line[: WIDTH - 1] + "…"


def _row(tag: str, *cells: str) -> str:
    return "<tr>" + "".join(f"<{tag} {LEFT}>{text_html(cell)}</{tag}>" for cell in cells) + "</tr>"
