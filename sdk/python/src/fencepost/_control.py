"""Pauses, and changes to many tasks."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

from ._content import checked
from ._duration import Duration, spell
from ._models import State, parse
from ._options import known

_LISTED_MOST = 100


class TaskFilters(TypedDict, total=False):
    """Ages count from the first submission. `error` is text in the task's latest error."""

    state: State | None
    older_than: Duration | None
    newer_than: Duration | None
    error: str | None


@dataclass(frozen=True)
class Pause:
    """A subject or pattern whose tasks no worker starts."""

    subject: str
    reason: str | None
    since: datetime
    by: str | None


@dataclass(frozen=True)
class Resumed:
    """Whether exactly this subject was paused, and the pauses that still hold some of it."""

    subject: str
    resumed: bool
    still_paused: list[Pause]


@dataclass(frozen=True)
class Handled:
    """What a bulk change did with one task, which it found in the state `was`."""

    id: str
    was: State
    done: bool
    refused: str | None


@dataclass(frozen=True)
class BulkReport:
    """The counts of a bulk change, with its first 100 other `tasks` and first 100 `refusals`."""

    matched: int
    done: int
    refused: int
    tasks: list[Handled]
    refusals: list[Handled]


def selection(filters: TaskFilters) -> dict[str, Any]:
    known(filters, TaskFilters)
    return {
        "state": filters.get("state"),
        "older_than": spell("older_than", filters.get("older_than")),
        "newer_than": spell("newer_than", filters.get("newer_than")),
        "error": checked("error", filters.get("error")),
    }


async def report(batches: AsyncGenerator[list[Any], None]) -> BulkReport:
    matched = done = refused = 0
    tasks: list[Handled] = []
    refusals: list[Handled] = []
    async with aclosing(batches):
        async for batch in batches:
            for task in (parse(Handled, item) for item in batch):
                matched += 1
                done += task.done
                refused += task.refused is not None
                listed = tasks if task.refused is None else refusals
                if len(listed) < _LISTED_MOST:
                    listed.append(task)
    return BulkReport(matched, done, refused, tasks, refusals)
