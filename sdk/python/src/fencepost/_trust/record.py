"""What the sidecar reports of who said what, and who relied on it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .._models import State


@dataclass(frozen=True)
class LoggedContent:
    """Something that was said. It has no `value` if its size is over 4 KiB."""

    size: int
    sha256: str
    value: Any


@dataclass(frozen=True)
class LoggedInput:
    """An input, as a run's log shows it."""

    name: str
    content: LoggedContent
    source: str | None
    tool: str | None
    worker: str | None
    agent: str | None
    verified: bool
    checked: bool


@dataclass(frozen=True)
class RunLogEntry:
    """One thing that happened in a run. Its `kind` says which other fields it has."""

    at: datetime
    task: str
    kind: str
    agent: str | None
    key: str | None
    worker: str | None
    parent: str | None
    from_: str | None
    attempt: int | None
    state: State | None
    voter: str | None
    reason: str | None
    content: LoggedContent | None
    instructions: LoggedContent | None
    inputs: list[LoggedInput]


@dataclass(frozen=True)
class RunLog:
    """Who said what in a run, in order."""

    run: str
    signed: bool
    entries: list[RunLogEntry]
    truncated: bool


@dataclass(frozen=True)
class Reliance:
    """A task in a trace. It is reached from the task `via`, `depth` steps from the start."""

    task: str
    how: str
    via: str
    depth: int
    input: str | None
    tool: str | None
    agent: str | None
    worker: str | None
    state: State | None
    retracted: bool
    flagged: bool


@dataclass(frozen=True)
class Trace:
    """What a task relied on, and what has relied on it."""

    id: str
    sources: list[Reliance]
    dependents: list[Reliance]
    truncated: bool


@dataclass(frozen=True)
class RetractionNotice:
    """The event that tells a task's owner of a retraction. With an `error`, it was not sent."""

    task: str
    agent: str | None
    topic: str
    error: str | None


@dataclass(frozen=True)
class Retraction:
    """A retracted result, and the tasks that were flagged for relying on it."""

    id: str
    reason: str
    by: str | None
    at: datetime
    flagged: list[str]
    told: list[RetractionNotice]
    untold: list[RetractionNotice]
    truncated: bool
