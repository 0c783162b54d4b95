"""How a handler ends an attempt other than with a result."""

import builtins
import random
import sys

from ._content import describe, members, sendable
from ._duration import Duration, seconds, spell
from ._errors import (
    BudgetSpent,
    ChildFailed,
    Held,
    InvalidInput,
    Loop,
    MustWait,
    NoQuorum,
    Rejected,
    Retracted,
)

# Another attempt would meet the same.
_LASTING = ChildFailed, Loop, BudgetSpent, Rejected, NoQuorum, Retracted


class Retry(Exception):
    """Fails the attempt with this reason, as any exception does, but logs no traceback."""


class GiveUp(Exception):
    """Fails the task now, whatever attempts it has left."""


class Postpone(Exception):
    """Runs the task again after `delay`, with no attempt charged."""

    def __init__(self, delay: Duration = 0) -> None:
        super().__init__(delay)
        self.delay = seconds("delay", delay)


class Parked(BaseException):
    """Unwinds a handler whose task waits or has handed off. To catch it changes nothing."""


def in_effect(verb: str) -> InvalidInput:
    return InvalidInput(f"a task cannot {verb} inside a step's effect; do so before or after it")


def is_verdict(error: BaseException) -> bool:
    """Whether it is a way to end an attempt, and no fault that needs a traceback."""
    return isinstance(_decisive(error), (Retry, GiveUp, Postpone, Held, MustWait, *_LASTING))


def verdict(error: BaseException) -> str:
    """The members of the report for a handler that raised this."""
    error = _decisive(error)
    if isinstance(error, MustWait):
        return members(park=error.wait)
    if isinstance(error, _LASTING):
        error = GiveUp(error.detail)
    if isinstance(error, Held):
        error = Postpone(random.uniform(0.5, 1.5))
    if isinstance(error, Postpone):
        return members(postpone=spell("delay", error.delay))
    reason = sendable(str(error)) if isinstance(error, Retry | GiveUp) else ""
    return members(error=reason or describe(error), retry=not isinstance(error, GiveUp))


def _decisive(error: BaseException) -> BaseException:
    """The member of an exception group that gives up, if one does."""
    if sys.version_info >= (3, 11) and isinstance(error, builtins.BaseExceptionGroup):
        for member in map(_decisive, error.exceptions):
            if isinstance(member, (GiveUp, *_LASTING)):
                return member
    return error
