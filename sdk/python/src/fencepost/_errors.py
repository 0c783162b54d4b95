"""Errors, one class for each code that a caller may want to tell apart."""

from collections.abc import Mapping
from typing import Any


class FencepostError(Exception):
    """The base of every error. `problem` is the sidecar's whole answer, if there was one."""

    code = "other"

    def __init__(self, detail: str, problem: Mapping[str, Any] | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.problem = problem or {}
        self.code = self.problem.get("code", self.code)
        self.status: int | None = self.problem.get("status")
        self.field: str | None = self.problem.get("field")


class InvalidInput(FencepostError, ValueError):
    """A name, payload or option is not valid. Nothing was stored."""

    code = "invalid_input"


class TooLarge(FencepostError):
    """Content is over its limit. Nothing was stored."""

    code = "too_large"


class Unauthorized(FencepostError):
    """The token is missing or wrong, or the TLS handshake failed."""

    code = "unauthorized"


class Forbidden(FencepostError):
    """The token, or the policy for the sidecar's agent, does not allow this."""

    code = "forbidden"


class NotFound(FencepostError):
    """Nothing has this id or name."""

    code = "not_found"


class Conflict(FencepostError):
    """The key or name is already used with other content."""

    code = "conflict"


class WrongState(FencepostError):
    """The state forbids the call, as for a retry of a running task."""

    code = "wrong_state"


class WrongVersion(FencepostError):
    """A conditional append found the log at another version."""

    code = "wrong_version"

    @property
    def current(self) -> int:
        """The version that the log is at."""
        return int(self.problem["current"])


class Held(FencepostError):
    """Someone else holds it, or a limit is used up. Out of a handler, it postpones the task."""

    code = "held"


class Stale(FencepostError):
    """The fence is no longer the owner's."""

    code = "stale"


class OutcomeUnknown(FencepostError):
    """A step that is unsafe to repeat may have taken effect. Its task waits to be settled."""

    code = "outcome_unknown"


class MustWait(FencepostError):
    """A call on a claim, or under a fence, cannot end yet. A handler is parked instead."""

    code = "must_wait"

    @property
    def wait(self) -> Any:
        """The token to give to `park`."""
        return self.problem["wait"]


class ChildFailed(FencepostError):
    """A join cannot be met, or a question got no answer. Out of a handler, it gives up."""

    code = "child_failed"


class Loop(FencepostError):
    """A delegation, a wait or a hop would go in a circle. Out of a handler, it gives up."""

    code = "loop"


class BudgetSpent(FencepostError):
    """The run's budget has no room for a charge. Out of a handler, it gives up."""

    code = "budget_spent"


class Untrusted(FencepostError):
    """A stored record is unsigned, forged or unauthorised, and was not acted on."""

    code = "untrusted"


class Rejected(FencepostError):
    """A result did not pass its check. Out of a handler, it gives up."""

    code = "rejected"


class NoQuorum(FencepostError):
    """No answer reached a vote's threshold. Out of a handler, it gives up."""

    code = "no_quorum"


class Retracted(FencepostError):
    """The result has been retracted. Out of a handler, it gives up."""

    code = "retracted"


class Timeout(FencepostError, TimeoutError):
    """The wait ended first. What was waited for goes on."""

    code = "timeout"


class Unavailable(FencepostError):
    """The sidecar or its broker stayed out of reach. A write may still take effect."""

    code = "unavailable"


class Overloaded(Unavailable):
    """The sidecar stayed too busy."""

    code = "overloaded"


class Draining(Unavailable):
    """The sidecar is stopping, and no other took over."""

    code = "draining"


class Full(Unavailable):
    """The broker has no room for the write."""

    code = "full"


class Corrupt(FencepostError):
    """A stored record cannot be read."""

    code = "corrupt"


class Unsupported(FencepostError):
    """A stored record needs a newer Fencepost."""

    code = "unsupported"


class BrokerRefused(FencepostError):
    """The broker refused a request of the sidecar's."""

    code = "broker_refused"


class TaskFailed(FencepostError):
    """The task ended as `failed`."""

    code = "task_failed"


class TaskCancelled(FencepostError):
    """The task ended as `cancelled`."""

    code = "task_cancelled"


class TaskExpired(FencepostError):
    """The task ended as `expired`."""

    code = "task_expired"


_BY_CODE = {
    kind.code: kind for kind in FencepostError.__subclasses__() + Unavailable.__subclasses__()
}


def from_problem(problem: Mapping[str, Any]) -> FencepostError:
    detail = problem.get("detail") or problem.get("title") or "the sidecar refused the request"
    return _BY_CODE.get(problem["code"], FencepostError)(detail, problem)


def invalid(field: str, why: str) -> InvalidInput:
    return InvalidInput(f"{field} {why}", {"field": field})
