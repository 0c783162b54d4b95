"""Follows and steers one task."""

from collections.abc import AsyncGenerator, Mapping
from functools import partial
from time import monotonic
from typing import Any

from ._checkpoints import Checkpoints
from ._content import NOTHING, content, members, read, segment
from ._duration import Duration
from ._errors import TaskCancelled, TaskExpired, TaskFailed, Unavailable, WrongState, invalid
from ._http.streams import follow, listing
from ._http.transport import Request, Transport
from ._http.waits import poll, timed_out, until
from ._models import FINAL, StepStatus, Task, parse
from ._modes import M, operation, streaming
from ._owner import Reporter
from ._run.models import HandoffStatus, Run

_ENDINGS = {
    "failed": (TaskFailed, "failed"),
    "cancelled": (TaskCancelled, "was cancelled"),
    "expired": (TaskExpired, "expired"),
}


def is_final(task: Mapping[str, Any]) -> bool:
    return task["state"] in FINAL


def result_of(task: Mapping[str, Any]) -> Any:
    if task["state"] == "succeeded":
        return read(task, "result")
    kind, ending = _ENDINGS[task["state"]]
    raise kind(f"task {task['id']} {ending}: {task.get('error')}", {"id": task["id"]})


class TaskHandle(Checkpoints[M]):
    """A task, by its id."""

    def __init__(
        self, transport: Transport, mode: type[M], id: str, duplicate: bool = False
    ) -> None:
        super().__init__(transport, mode, id, None)
        self.duplicate = duplicate
        """Whether the submission that gave this handle joined an existing task."""

    def __repr__(self) -> str:
        return f"TaskHandle({self.id!r})"

    @operation
    async def status(self) -> Task:
        """The task as it stands."""
        return parse(Task, await self._send(Request("GET", self._path)))

    @operation
    async def wait(self, timeout: Duration | None = None) -> Task:
        """The task once it has ended, however it ended. Raises `Timeout` if it has not by then."""
        return parse(Task, await self._ended(until("timeout", timeout), timeout))

    @operation
    async def result(self, timeout: Duration | None = None) -> Any:
        """Its result. Raises `TaskFailed`, `TaskCancelled`, `TaskExpired` or `Timeout`."""
        return result_of(await self._ended(until("timeout", timeout), timeout))

    @streaming
    def follow(self) -> AsyncGenerator[Task, None]:
        """The task, without its payload, now and at each change until it ends."""
        changes = follow(self._transport, Request("GET", f"{self._path}/events"), "task", is_final)
        return self._items(changes, partial(parse, Task))

    @operation
    async def cancel(self) -> Task:
        """Ends the task, and stops its handler."""
        return parse(Task, await self._send(Request("POST", f"{self._path}/cancel")))

    @operation
    async def retry(self) -> Task:
        """Queues a failed, cancelled or expired task again."""
        before = await self._send(Request("GET", self._path))
        end, doubtful = monotonic() + self._transport.retry_for, False
        while True:
            request = Request("POST", f"{self._path}/retry", repeatable=False)
            try:
                return parse(Task, await self._send(request))
            except (Unavailable, WrongState) as error:
                if not (doubtful := doubtful or request.doubtful):
                    raise
                # A blind repeat could retry it twice. The generation says whether one landed.
                now = await self._send(Request("GET", self._path))
                if now["generation"] > before["generation"]:
                    return parse(Task, now)
                if isinstance(error, WrongState) or monotonic() > end:
                    raise

    @streaming
    def steps(self) -> AsyncGenerator[StepStatus, None]:
        """Its steps."""
        steps = listing(self._transport, Request("GET", f"{self._path}/steps"))
        return self._items(steps, partial(parse, StepStatus))

    @operation
    async def settle_step(
        self, name: str, *, result: Any = NOTHING, not_done_run: int | None = None
    ) -> Task:
        """Settles an unknown outcome: the step had this `result`, or that run of it did nothing."""
        if (result is NOTHING) == (not_done_run is None):
            raise invalid("result", "or not_done_run must be given, and not both")
        body = members(content("result", result), not_done_run=not_done_run)
        path = f"{self._path}/steps/{segment('name', name)}/settle"
        return parse(Task, await self._send(Request("POST", path, body)))

    @operation
    async def run(self) -> Run:
        """The whole run that it is part of."""
        return parse(Run, await self._send(Request("GET", f"{self._path}/run", work_time=600)))

    @operation
    async def handoffs(self) -> list[HandoffStatus]:
        """The chain of handoffs that it is part of, from the first."""
        reply = await self._send(Request("GET", f"{self._path}/handoffs"))
        return [parse(HandoffStatus, handoff) for handoff in reply["handoffs"]]

    def under(self, fence: int) -> Reporter[M]:
        """Acts for the attempt that has this fence, from any process."""
        return Reporter(self._transport, self._mode, self.id, fence)

    async def _ended(self, end: float, timeout: Duration | None) -> Any:
        task = await self._io(poll(self._transport, Request("GET", self._path), end, is_final))
        if not is_final(task):
            raise timed_out(f"task {self.id} is still {task['state']}", timeout)
        return task
