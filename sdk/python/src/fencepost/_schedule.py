"""A task for each tick of a cron expression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ._content import content, members, segment
from ._duration import Duration
from ._http.transport import Request, Transport
from ._models import Priority, parse
from ._modes import Handle, M, operation
from ._options import RetryOptions, wire
from ._trust.inputs import Signer

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ScheduleOptions(RetryOptions, total=False):
    """When a schedule fires, and the options of each tick's task.

    `missed` is `latest`, `skip`, `all` or `all=N`, for the ticks that are later than `grace`.
    """

    time_zone: str | None
    missed: str | None
    grace: Duration | None
    skip_overlap: bool
    deadline: Duration | None
    priority: Priority | None
    concurrency_key: str | None
    concurrency_limit: int | None
    escalate: bool
    budget: Mapping[str, int] | None
    escalate_when_spent: bool
    flat_after: Duration | None


@dataclass(frozen=True)
class Fired:
    """A tick that has its task."""

    at: datetime
    task: str


@dataclass(frozen=True)
class Misfire:
    """Why a tick has no task."""

    at: datetime
    message: str


@dataclass(frozen=True)
class ScheduleStatus:
    """A schedule at one moment. It is `overdue` if a tick has waited for longer than the grace."""

    name: str
    cron: str
    time_zone: str
    subject: str
    payload: Any
    max_attempts: int
    task_deadline: str
    missed: str
    grace: str
    skip_overlap: bool
    paused: bool
    next_at: datetime | None
    overdue: bool
    last: Fired | None
    skipped_at: datetime | None
    error: Misfire | None
    sender: Signer | None


class Schedule(Handle[M]):
    """A named schedule, which may not exist yet."""

    def __init__(self, transport: Transport, mode: type[M], name: str) -> None:
        super().__init__(transport, mode)
        self.name = name
        self._path = f"/v1/schedules/{segment('name', name)}"

    @operation
    async def set(
        self, cron: str, subject: str, payload: Any, **options: Unpack[ScheduleOptions]
    ) -> ScheduleStatus:
        """Creates or replaces it. Setting the same again changes nothing."""
        terms = wire(options, ScheduleOptions)
        body = members(content("payload", payload), cron=cron, subject=subject, **terms)
        return parse(ScheduleStatus, await self._send(Request("PUT", self._path, body)))

    @operation
    async def status(self) -> ScheduleStatus:
        """Its terms, and its last and next firing."""
        return parse(ScheduleStatus, await self._send(Request("GET", self._path)))

    @operation
    async def pause(self) -> ScheduleStatus:
        """Stops it from firing. Its tasks go on."""
        return parse(ScheduleStatus, await self._send(Request("POST", f"{self._path}/pause")))

    @operation
    async def resume(self) -> ScheduleStatus:
        """Lets it fire again. The ticks that passed in the pause never fire."""
        return parse(ScheduleStatus, await self._send(Request("POST", f"{self._path}/resume")))

    @operation
    async def remove(self) -> bool:
        """Removes it, and says whether it was there. Its tasks go on."""
        return bool((await self._send(Request("DELETE", self._path)))["removed"])
