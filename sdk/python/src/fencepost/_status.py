"""What is queued, running and stuck in a namespace, and why."""

from dataclasses import dataclass
from datetime import datetime

from ._models import State


@dataclass(frozen=True)
class SubjectStatus:
    """Where the retained tasks of one subject stand. Rates are those of the last minute."""

    subject: str
    backlog: int
    delayed: int
    oldest_wait_seconds: float | None
    running: int
    stalled: int
    waiting: int
    succeeded: int
    failed: int
    cancelled: int
    expired: int
    submitted_per_second: float
    finished_per_second: float
    failed_per_second: float
    workers: int
    paused: bool


@dataclass(frozen=True)
class LiveWorker:
    """A worker that has been heard from in the last 15 seconds."""

    subject: str
    name: str
    slots: int | None


@dataclass(frozen=True)
class Alarm:
    """Something that is stuck, and what to do about it."""

    kind: str
    subject: str
    message: str
    advice: str


@dataclass(frozen=True)
class Status:
    """A namespace at one moment, as far as the token may read it."""

    at: datetime
    subjects: list[SubjectStatus]
    workers: list[LiveWorker]
    alarms: list[Alarm]
    truncated: bool


@dataclass(frozen=True)
class Explanation:
    """What a task does `now`, what happens `next`, and any unfinished task that holds it up."""

    id: str
    state: State
    attempts: int
    max_attempts: int
    holder: str | None
    fence: int | None
    now: str
    next: str
    advice: str | None
    blocked_by: "Explanation | None"


@dataclass(frozen=True)
class Change:
    """A task has come to a state."""

    id: str
    state: State
    generation: int
    at: datetime
