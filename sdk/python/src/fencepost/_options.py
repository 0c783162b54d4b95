"""Options that several methods share, and their form on the wire."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from ._content import listed, members
from ._duration import Duration, spell, spell_backoff
from ._errors import invalid
from ._models import Priority
from ._trust.inputs import Input, NewInput, spell_inputs
from ._trust.vote import Vote, spell_vote


class KeyOptions(TypedDict, total=False):
    """What makes two submissions or publications the same. By default, their content."""

    key: str | None
    key_fields: Iterable[str] | None
    scope: str | None


class RetryOptions(TypedDict, total=False):
    """How often and how soon a task is tried."""

    attempts: int | None
    attempt_timeout: Duration | None
    backoff: tuple[Duration, Duration] | None


class TaskOptions(RetryOptions, total=False):
    """The options of any task."""

    deadline: Duration | None
    delay: Duration | None
    priority: Priority | None
    concurrency_key: str | None
    concurrency_limit: int | None
    escalate: bool
    instructions: str | None
    inputs: Iterable[Input | NewInput] | None
    verifier: str | None
    vote: Vote | None


class TraceOptions(TypedDict, total=False):
    """The W3C trace to continue. By default, that of the current span or the calling handler."""

    traceparent: str | None
    tracestate: str | None


class PublishOptions(KeyOptions, TraceOptions, total=False):
    """The options of `publish`."""


class SubmitOptions(KeyOptions, TaskOptions, TraceOptions, total=False):
    """The options of `submit`."""

    budget: Mapping[str, int] | None
    escalate_when_spent: bool
    flat_after: Duration | None
    caller_checks: bool


class JoinOptions(TypedDict, total=False):
    """How long a parent waits for a child, and what happens then."""

    deadline: Duration | None
    on_expiry: Literal["fail", "skip", "again", "escalate"] | None
    again: int | None


class ChildOptions(TaskOptions, JoinOptions, total=False):
    """The options of a child."""


class SharedOptions(KeyOptions, ChildOptions, total=False):
    """The options of a shared child."""


class GroupOptions(RetryOptions, total=False):
    """The options of a subscriber group."""

    only_new: bool


class ClaimOptions(TypedDict, total=False):
    """The terms on which tasks are taken."""

    lease: Duration | None
    name: str | None
    semaphores: Mapping[str, int]
    rate_limits: Mapping[str, tuple[int, Duration]]


class WorkerOptions(ClaimOptions, total=False):
    """The options of a worker."""

    concurrency: int
    progress_timeout: Duration | None
    drain_timeout: Duration


class SubscribeOptions(WorkerOptions, GroupOptions, total=False):
    """The options of a subscriber and its group."""


_DURATIONS = ("attempt_timeout", "deadline", "delay", "flat_after", "grace")


def known(options: Mapping[str, Any], kind: Any) -> None:
    for name in options:
        if name not in kind.__annotations__:
            choices = ", ".join(sorted(kind.__annotations__))
            raise TypeError(f"there is no option {name!r}; the options are {choices}")


def only(options: Mapping[str, Any], kind: Any) -> Any:
    return {name: value for name, value in options.items() if name in kind.__annotations__}


def wire(options: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    known(options, kind)
    fields = {name: value for name, value in options.items() if value is not None}
    for name, value in fields.items():
        if name in _DURATIONS:
            fields[name] = spell(name, value)
        elif name == "backoff":
            fields[name] = spell_backoff(value)
        elif name == "key_fields":
            fields[name] = listed(name, value)
        elif name == "inputs":
            fields[name] = spell_inputs(value)
        elif name == "vote":
            fields[name] = spell_vote(value)
        elif name == "budget" and isinstance(value, Mapping):
            fields[name] = dict(value)
    return fields


def source(subject: str, options: ClaimOptions) -> str:
    rates = {}
    for name, rate in options.get("rate_limits", {}).items():
        if not isinstance(rate, tuple | list) or len(rate) != 2:
            raise invalid("rate_limits", f"must give {name!r} a count and a period, not {rate!r}")
        rates[name] = {"count": rate[0], "per": spell("rate_limits", rate[1])}
    return members(
        subject=subject,
        lease=spell("lease", options.get("lease")),
        name=options.get("name"),
        semaphores=dict(options.get("semaphores", {})) or None,
        rate_limits=rates or None,
    )
