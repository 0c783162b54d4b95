"""What the sidecar reports, as plain frozen data. Times are the broker's."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, is_dataclass
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, cast, get_args, get_origin, get_type_hints

from ._content import read
from ._trust.inputs import Input, Signer, with_origins

T = TypeVar("T")
State = Literal["queued", "running", "waiting", "succeeded", "failed", "cancelled", "expired"]
Priority = Literal["low", "normal", "high"]
FINAL = ("succeeded", "failed", "cancelled", "expired")


@dataclass(frozen=True)
class Origin:
    """The event that a group's task handles."""

    id: str
    group: str


@dataclass(frozen=True)
class Tick:
    """The schedule that submitted a task, and the time that it was scheduled for."""

    schedule: str
    at: datetime


@dataclass(frozen=True)
class FailedAttempt:
    """An attempt that did not succeed."""

    generation: int
    attempt: int
    fence: int
    holder: str
    started_at: datetime
    ended_at: datetime
    cause: str
    reason: str


@dataclass(frozen=True)
class Proposal:
    """A result that does not count yet. The fence of the attempt that gave it names it."""

    fence: int
    result: Any


@dataclass(frozen=True)
class Flag:
    """Says that a task relied on the result of `source`, which has been retracted."""

    source: str
    origin: str | None
    reason: str
    by: str | None
    at: datetime


@dataclass(frozen=True)
class Task:
    """A task at one moment. `sender` signed its submission, and `signer` its result."""

    id: str
    subject: str
    event: Origin | None
    parent: str | None
    run: str | None
    handed_to: str | None
    state: State
    attempts: int
    max_attempts: int
    generation: int
    submitted_at: datetime
    updated_at: datetime
    deadline: datetime
    not_before: datetime | None
    holder: str | None
    worker: str | None
    lease_expires_at: datetime | None
    fence: int | None
    progress: Any
    payload: Any
    result: Any
    error: str | None
    history: list[FailedAttempt]
    sender: Signer | None = None
    signer: Signer | None = None
    instructions: str | None = None
    inputs: list[Input] = field(default_factory=list)
    verifier: str | None = None
    caller_checks: bool = False
    proposal: Proposal | None = None
    no_quorum: bool = False
    flags: list[Flag] = field(default_factory=list)
    tick: Tick | None = None
    trace_id: str | None = None
    traceparent: str | None = None
    tracestate: str | None = None
    priority: Priority = "normal"


@dataclass(frozen=True)
class StepStatus:
    """A step. Its state is `running`, `done`, `unfinished`, `not_done` or `unknown`."""

    name: str
    state: str
    unsafe_to_repeat: bool
    idempotency_key: str
    runs: int
    fence: int
    settled: bool
    started_at: datetime
    updated_at: datetime
    result: Any
    error: str | None


@dataclass(frozen=True)
class File:
    """A file that a checkpoint names. Its content is not stored."""

    path: str
    sha256: str


@dataclass(frozen=True)
class Checkpoint:
    """How far a task's work has come. Each output is a JSON value or a `File`."""

    phase: str
    outputs: Mapping[str, Any] = field(default_factory=dict)
    next_action: str | None = None


@dataclass(frozen=True)
class Holding:
    """One holder of a lease or permit."""

    holder: str
    fence: int
    since: datetime
    expires_at: datetime


@dataclass(frozen=True)
class LeaseStatus:
    """A lease or semaphore. `fence` is the highest that it has issued."""

    name: str
    fence: int
    holders: list[Holding]
    waiting: int


@dataclass(frozen=True)
class Shared:
    """The answer of a shared call. `hit` says that another caller made the call."""

    value: Any
    hit: bool


@dataclass(frozen=True)
class Receipt:
    """How far one group is with an event."""

    group: str
    state: State
    attempts: int
    task: str | None
    error: str | None


@dataclass(frozen=True)
class EventStatus:
    """An event, and which groups have handled it."""

    id: str
    topic: str
    published_at: datetime
    acknowledged: bool
    groups: list[Receipt]
    missing: list[str]
    sender: Signer | None = None


@dataclass(frozen=True)
class Group:
    """A subscriber group."""

    name: str
    pattern: str
    only_new: bool
    created_at: datetime
    attempts: int
    attempt_timeout: str | None
    backoff: list[str]
    task_subject: str


@dataclass(frozen=True)
class LogEntry:
    """An entry of a shared log."""

    version: int
    author: str
    at: datetime
    value: Any


@dataclass(frozen=True)
class Arrival:
    """A party's arrival at a barrier."""

    party: str
    at: datetime
    value: Any


@dataclass(frozen=True)
class BarrierStatus:
    """A barrier. `missing` is empty unless its parties have names."""

    name: str
    state: Literal["open", "complete", "expired"]
    parties: int
    opened_at: datetime
    deadline: datetime
    arrivals: list[Arrival]
    missing: list[str]


@dataclass(frozen=True)
class Namespace:
    """The settings of the sidecar's namespace."""

    name: str
    replicas: int
    partitions: int
    retention: str
    max_payload_bytes: int


def parse(model: type[T], reply: Mapping[str, Any]) -> T:
    """Fills a model from its JSON, and ignores fields that it does not know."""
    if model is Task:
        reply = {"priority": "normal", **reply, "inputs": with_origins(reply)}
    fields = _fields(cast(Hashable, model)).items()
    return model(**{name: convert(read(reply, name.removesuffix("_"))) for name, convert in fields})


def parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


@cache
def _fields(model: Any) -> dict[str, Callable[[Any], Any]]:
    return {name: _converter(hint) for name, hint in get_type_hints(model).items()}


def _converter(hint: Any) -> Callable[[Any], Any]:
    if get_origin(hint) in (list, UnionType):
        inner = _converter(get_args(hint)[0])
        if get_origin(hint) is list:
            return lambda items: [inner(item) for item in items or ()]
        return lambda value: None if value is None else inner(value)
    if get_origin(hint) is dict:
        member = _converter(get_args(hint)[1])
        return lambda items: {key: member(item) for key, item in (items or {}).items()}
    if isinstance(hint, type) and is_dataclass(hint):
        return lambda value: parse(hint, value)
    if hint is bool:
        return bool
    return parse_time if hint is datetime else lambda value: value
