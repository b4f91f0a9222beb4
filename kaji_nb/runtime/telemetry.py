"""OpenTelemetry spans and durations. They hold ids and codes, never a prompt, an argument or a message.

Nothing is exported unless the host program sets up an OpenTelemetry SDK.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import Any, Literal

from kaji_nb.core.errors import KajiError
from kaji_nb.runtime.scope import TurnScope

Work = Literal["turn", "provider", "tool"]


class Measurement:
    def __init__(self) -> None:
        self.began = time.perf_counter()
        self.queue_wait: float | None = None
        self.outcome: str | None = None
        self.error_code: str | None = None

    def dequeued(self) -> None:
        self.queue_wait = time.perf_counter() - self.began

    def ended(self, outcome: str, error_code: str | None = None) -> None:
        self.outcome, self.error_code = outcome, error_code


@contextmanager
def measure(work: Work, scope: TurnScope, attributes: dict[str, str]) -> Iterator[Measurement]:
    """A sink that fails never fails the work."""
    measured, opened, span = Measurement(), ExitStack(), None
    if _may_be_set_up("opentelemetry.trace", "OTEL_PYTHON_TRACER_PROVIDER"):
        with suppress(Exception):
            span = opened.enter_context(_span(work, scope, attributes))
    try:
        yield measured
    except BaseException as error:
        if measured.outcome is None:
            code = error.code if isinstance(error, KajiError) else None
            measured.ended("failed" if isinstance(error, Exception) else "cancelled", code)
        raise
    finally:
        outcome = measured.outcome or "completed"
        if span is not None:
            with suppress(Exception), opened:
                _close(span, outcome, measured.error_code)
        if _may_be_set_up("opentelemetry.metrics", "OTEL_PYTHON_METER_PROVIDER"):
            with suppress(Exception):
                _record(work, measured, outcome, attributes)


def _may_be_set_up(module: str, variable: str) -> bool:
    """Whoever sets up a provider has imported the API, or named it in the environment. Others pay nothing."""
    return module in sys.modules or variable in os.environ


def _span(work: Work, scope: TurnScope, attributes: dict[str, str]) -> Any:
    from opentelemetry import trace

    ids = {
        "session.id": scope.session.id,
        "turn.id": scope.turn_id,
        "request.id": scope.request_id,
        "trace.id": scope.trace_id,
    }
    return _tracer(trace.get_tracer_provider()).start_as_current_span(
        f"kaji.{work}", attributes=ids | attributes, record_exception=False, set_status_on_exception=False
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
    if measured.queue_wait is not None:
        _histogram(provider, f"kaji.{work}.queue_wait_ms").record(measured.queue_wait * 1000, labels)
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
