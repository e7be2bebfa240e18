"""The trace that a request continues."""

import contextlib
import contextvars
import re
import sys
from collections.abc import Iterator

from palier.errors import InvalidRequest

Metadata = tuple[tuple[str, str], ...]

TRACEPARENT = re.compile("[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]*)?")
_current = contextvars.ContextVar[str | None]("traceparent", default=None)


@contextlib.contextmanager
def trace(traceparent: str) -> Iterator[None]:
    """Have the calls in this block continue a W3C `traceparent`, in place of OpenTelemetry's current span."""
    if not TRACEPARENT.fullmatch(traceparent):
        raise InvalidRequest(f"{traceparent!r} is not a W3C traceparent")
    token = _current.set(traceparent)
    try:
        yield
    finally:
        _current.reset(token)


def metadata() -> Metadata:
    traceparent = _current.get()
    # A program that has not imported OpenTelemetry has no span.
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if not traceparent and current_span and (span := current_span().get_span_context()).is_valid:
        traceparent = f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
    return (("traceparent", traceparent),) if traceparent else ()
