"""How a handler ends an attempt other than with a result."""

import random

from ._content import describe, members, sendable
from ._duration import Duration, seconds, spell
from ._errors import Held


class Retry(Exception):
    """Fails the attempt with this reason, as any exception does, but logs no traceback."""


class GiveUp(Exception):
    """Fails the task now, whatever attempts it has left."""


class Postpone(Exception):
    """Runs the task again after `delay`, with no attempt charged."""

    def __init__(self, delay: Duration = 0) -> None:
        super().__init__(delay)
        self.delay = seconds("delay", delay)


def verdict(error: BaseException) -> str:
    """The members of the report for a handler that raised this."""
    if isinstance(error, Held):
        error = Postpone(random.uniform(0.5, 1.5))
    if isinstance(error, Postpone):
        return members(postpone=spell("delay", error.delay))
    reason = sendable(str(error)) if isinstance(error, Retry | GiveUp) else ""
    return members(error=reason or describe(error), retry=not isinstance(error, GiveUp))
