"""What the sidecar reports about runs. A name that is a Python keyword ends in `_`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from .._models import State
from .._trust.inputs import Signer

Answerer = Literal["person", "task", "default"]


@dataclass(frozen=True)
class ChildEnd:
    """How one child ended. `index` is its place in the spawn, from 0."""

    index: int
    id: str
    state: State
    result: Any
    error: str | None


@dataclass(frozen=True)
class Answer:
    """An answer. `by` is the person's name, or the task's id."""

    value: Any
    answerer: Answerer
    by: str | None
    signer: Signer | None = None


@dataclass(frozen=True)
class Question:
    """A question, an approval or an escalation. `with_` is the task that has it, if one does."""

    id: str
    kind: str
    trouble: str | None
    task: str
    run: str
    prompt: str
    details: Any
    options: list[Any]
    default: Any
    asked_at: datetime
    deadline: datetime
    state: State
    with_: str | None
    answer: Any
    answerer: Answerer | None
    answered_by: str | None
    closed_at: datetime | None
    signer: Signer | None = None


@dataclass(frozen=True)
class Hop:
    """How a task was passed on. `from_` handed off, or had its result `rejected`."""

    from_: str
    reason: str
    rejected: bool


@dataclass(frozen=True)
class HandoffStatus:
    """What has become of one handoff."""

    from_: str
    to: str
    reason: str
    state: State
    offered_at: datetime
    claimed_at: datetime | None
    finished_at: datetime | None
    fetched_at: datetime | None


@dataclass(frozen=True)
class Spending:
    """One unit of a run's budget."""

    spent: int
    limit: int | None


@dataclass(frozen=True)
class Node:
    """One task of a run. `spent` leaves out the tasks below it."""

    id: str
    parent: str | None
    depth: int
    edge: str
    name: str | None
    shared: str | None
    state: State
    attempts: int
    waits_for: str | None
    error: str | None
    queued_ms: int
    working_ms: int
    waiting_ms: int
    spent: dict[str, int]
    sender: Signer | None = None
    signer: Signer | None = None


@dataclass(frozen=True)
class Convoy:
    """Tasks that mostly stand in line for one thing, such as a rate limit or too few workers."""

    on: str
    queued: list[str]
    running: int


@dataclass(frozen=True)
class Run:
    """A whole run. Each of its nodes is followed by those below it."""

    id: str
    budget: dict[str, Spending]
    progress: int | None
    nodes: list[Node]
    truncated: bool
    orphans: list[str]
    convoys: list[Convoy]
