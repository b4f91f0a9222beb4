"""OpenTelemetry spans and durations. They hold ids and codes, never a prompt, an argument or a message.

Nothing is exported unless the host program sets up an OpenTelemetry SDK.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from kaji_nb.core.errors import KajiError

Work = Literal["turn", "provider", "tool"]
PROVIDER_VARIABLES = ("OTEL_PYTHON_TRACER_PROVIDER", "OTEL_PYTHON_METER_PROVIDER")


@dataclass
class Measurement:
    """How a piece of work went. Whoever does the work fills it in."""

    began: float = field(default_factory=time.perf_counter)
    dequeued: float | None = None
    outcome: str | None = None
    error_code: str | None = None


@contextmanager
def measure(work: Work, attributes: dict[str, str]) -> Iterator[Measurement]:
    """A sink that fails never fails the work."""
    measured, opened, span = Measurement(), ExitStack(), None
    with suppress(Exception):
        span = opened.enter_context(_span(work, attributes))
    try:
        yield measured
    except BaseException as error:
        if measured.outcome is None:
            measured.outcome = "failed" if isinstance(error, Exception) else "cancelled"
            measured.error_code = error.code if isinstance(error, KajiError) else None
        raise
    finally:
        outcome = measured.outcome or "completed"
        with suppress(Exception), opened:
            _close(span, outcome, measured.error_code)
        with suppress(Exception):
            _record(work, measured, outcome, attributes)


def _span(work: Work, attributes: dict[str, str]) -> Any:
    from opentelemetry import trace

    return _tracer(trace.get_tracer_provider()).start_as_current_span(
        f"kaji.{work}", attributes=attributes, record_exception=False, set_status_on_exception=False
    )


def _close(span: Any, outcome: str, error_code: str | None) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("outcome", outcome)
    if error_code or outcome == "failed":
        span.set_status(StatusCode.ERROR, error_code)


def _record(work: Work, measured: Measurement, outcome: str, attributes: dict[str, str]) -> None:
    from opentelemetry import metrics

    provider = metrics.get_meter_provider()
    labels = {"outcome": outcome}
    if work == "provider":
        labels = {"provider_family": attributes["provider.family"], "status": outcome}
    if measured.dequeued is not None:
        waited = measured.dequeued - measured.began
        _histogram(provider, f"kaji.{work}.queue_wait_ms").record(waited * 1000, labels)
    if work == "tool" and measured.error_code:
        labels = {**labels, "error_code": measured.error_code}
    elapsed = time.perf_counter() - measured.began
    _histogram(provider, f"kaji.{work}.duration_ms").record(elapsed * 1000, labels)


@lru_cache(maxsize=2)
def _tracer(provider: Any) -> Any:
    return provider.get_tracer("kaji_nb")


@lru_cache(maxsize=16)
def _histogram(provider: Any, name: str) -> Any:
    return provider.get_meter("kaji_nb").create_histogram(name, unit="ms")
