"""Durations, as seconds, a timedelta or text such as `1h30m`."""

import math
import re
from datetime import timedelta
from typing import TypeAlias

from ._errors import invalid

Duration: TypeAlias = float | timedelta | str

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"\s*([0-9]+(?:\.[0-9]+)?)\s*(ms|s|m|h|d)\s*")
_LONGEST = 36500 * _UNITS["d"]


def seconds(field: str, span: Duration) -> float:
    total: float = math.nan
    if isinstance(span, timedelta):
        total = span.total_seconds()
    elif isinstance(span, str):
        if span and not _PART.sub("", span):
            total = sum(float(count) * _UNITS[unit] for count, unit in _PART.findall(span))
    elif isinstance(span, int | float) and not isinstance(span, bool):
        total = span
    if not 0 <= total <= _LONGEST:
        forms = 'seconds, a timedelta, or text such as "500ms", "15s" or "1h30m"'
        raise invalid(field, f"must be from 0 to 36500d, as {forms}, not {span!r}")
    return total


def millis(field: str, span: Duration) -> int:
    # Rounded up, so that a short span never becomes none.
    return math.ceil(round(seconds(field, span) * 1000, 4))


def spell(field: str, span: Duration | None) -> str | None:
    return None if span is None else f"{millis(field, span)}ms"


def spell_backoff(backoff: tuple[Duration, Duration] | None) -> list[str | None] | None:
    if backoff is None:
        return None
    if not isinstance(backoff, tuple | list) or len(backoff) != 2:
        raise invalid("backoff", f"must be a pair, the first pause and the longest: {backoff!r}")
    return [spell("backoff", span) for span in backoff]
