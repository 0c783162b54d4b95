"""Carries a W3C trace context into handlers, and out of them again.

OpenTelemetry's API is used only if the program has imported it.
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any

_attempt: ContextVar[dict[str, str] | None] = ContextVar("fencepost_trace", default=None)
_UNTRACED = nullcontext()


def headers() -> dict[str, str] | None:
    """Those of the program's current span, or else of the attempt whose handler is calling."""
    found: dict[str, str] = {}
    if _has_opentelemetry():
        _propagator().inject(found)
    # A header that no request can hold must not cost a task.
    safe = {name: text for name, text in found.items() if text.isascii() and text.isprintable()}
    return safe or _attempt.get()


def within(traceparent: str | None, tracestate: str | None) -> AbstractContextManager[None]:
    """Runs a handler in its attempt's context, and not in that in which its worker began."""
    if traceparent is None and _attempt.get() is None and not _has_opentelemetry():
        return _UNTRACED
    given = {"traceparent": traceparent, "tracestate": tracestate}
    return _entered({name: text for name, text in given.items() if text})


@contextmanager
def _entered(context: dict[str, str]) -> Iterator[None]:
    # Each handler runs in a copy of its worker's context, so this one ends with it.
    _attempt.set(context or None)
    if not _has_opentelemetry():
        yield
        return
    trace, api = import_module("opentelemetry.trace"), import_module("opentelemetry.context")
    span = trace.get_current_span(_propagator().extract(context))
    token = api.attach(trace.set_span_in_context(span))
    try:
        yield
    finally:
        api.detach(token)


def _has_opentelemetry() -> bool:
    return "opentelemetry.trace" in sys.modules


@cache
def _propagator() -> Any:
    module = import_module("opentelemetry.trace.propagation.tracecontext")
    return module.TraceContextTextMapPropagator()
