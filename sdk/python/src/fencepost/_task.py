"""Follows and steers one task."""

from collections.abc import AsyncGenerator, Callable, Mapping
from functools import partial
from time import monotonic
from typing import Any

from ._checkpoints import Checkpoints
from ._content import NOTHING, content, members, read, segment, sendable
from ._duration import Duration
from ._errors import (
    FencepostError,
    Forbidden,
    NoQuorum,
    Rejected,
    Retracted,
    TaskCancelled,
    TaskExpired,
    TaskFailed,
    Unavailable,
    WrongState,
    invalid,
)
from ._http.streams import follow, listing
from ._http.transport import Request, Transport
from ._http.waits import poll, timed_out, until
from ._models import FINAL, StepStatus, Task, parse
from ._modes import M, operation, streaming
from ._owner import FencedTask
from ._run.models import HandoffStatus, Run
from ._status import Explanation
from ._trust.inputs import NewInput, result_as_input
from ._trust.models import Votes
from ._trust.record import Retraction, RunLog, Trace
from ._trust.review import Checked, objection

_WALK_TIME = 600
"""For a route that reads every task of a run before it answers."""
_ENDINGS: dict[str, tuple[type[FencepostError], str]] = {
    "failed": (TaskFailed, "failed"),
    "cancelled": (TaskCancelled, "was cancelled"),
    "expired": (TaskExpired, "expired"),
}


def is_final(task: Mapping[str, Any]) -> bool:
    return task["state"] in FINAL


def _needs_its_caller(task: Mapping[str, Any]) -> bool:
    return is_final(task) or bool(task.get("caller_checks") and task.get("proposal"))


def result_of(task: Mapping[str, Any]) -> Any:
    for flag in task.get("flags", ()):
        if flag["source"] == task["id"]:
            detail = f"the result of {task['id']} has been retracted: {flag['reason']}"
            raise Retracted(detail, {"id": task["id"]})
    if task["state"] == "succeeded":
        return read(task, "result")
    kind, ending = _ENDINGS[task["state"]]
    if task.get("no_quorum"):
        kind = NoQuorum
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
    async def explain(self) -> Explanation:
        """What it waits for, what happens next and what to do, in sentences."""
        return parse(Explanation, await self._send(Request("GET", f"{self._path}/explain")))

    @operation
    async def wait(self, timeout: Duration | None = None) -> Task:
        """The task once it has ended, however it ended. Raises `Timeout` if it has not by then."""
        return parse(Task, await self._ended(until("timeout", timeout), timeout))

    @operation
    async def result(self, timeout: Duration | None = None) -> Any:
        """Its result.

        Raises `TaskFailed`, `TaskCancelled`, `TaskExpired`, `NoQuorum`, `Retracted` or `Timeout`.
        """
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
        return parse(
            Run, await self._send(Request("GET", f"{self._path}/run", work_time=_WALK_TIME))
        )

    @operation
    async def handoffs(self) -> list[HandoffStatus]:
        """The chain of handoffs that it is part of, from the first."""
        reply = await self._send(Request("GET", f"{self._path}/handoffs"))
        return [parse(HandoffStatus, handoff) for handoff in reply["handoffs"]]

    def as_input(self, name: str) -> NewInput:
        """Its result, as an input for another task. It must have succeeded by then."""
        return result_as_input(name, self.id)

    @operation
    async def wait_for_proposal(self, timeout: Duration | None = None) -> Task:
        """Like `wait`, but also returns as soon as it has a `proposal` for its caller to check."""
        return parse(Task, await self._proposed(until("timeout", timeout), timeout))

    @operation
    async def accept(self, fence: int) -> Task:
        """Lets the result that was proposed under `fence` count. Safe to repeat."""
        return parse(Task, await self._decide(fence, None))

    @operation
    async def reject(self, fence: int, reason: str) -> Task:
        """Fails the attempt that proposed a result under `fence`, and tells the next one why."""
        return parse(Task, await self._decide(fence, sendable(reason)))

    @operation
    async def votes(self) -> Votes:
        """The ballots of a task that was put to a vote."""
        return parse(Votes, await self._send(Request("GET", f"{self._path}/votes")))

    @operation
    async def log(self) -> RunLog:
        """Who said what in the whole run that it is part of."""
        request = Request("GET", f"{self._path}/log", work_time=_WALK_TIME)
        return parse(RunLog, await self._send(request))

    @operation
    async def export_log(self) -> bytes:
        """That log as a hash-chained file, signed by the sidecar, for `fencepost log verify`."""
        request = Request("GET", f"{self._path}/log/export", work_time=_WALK_TIME, raw=True)
        return bytes(await self._send(request))

    @operation
    async def trace(self) -> Trace:
        """What it relied on, and everything that has relied on its result."""
        request = Request("GET", f"{self._path}/trace", work_time=_WALK_TIME)
        return parse(Trace, await self._send(request))

    @operation
    async def retract(self, reason: str) -> Retraction:
        """Withdraws its result, flags what relied on it, and tells the owners. Safe to repeat."""
        body = members(reason=reason)
        request = Request("POST", f"{self._path}/retract", body, work_time=_WALK_TIME)
        return parse(Retraction, await self._send(request))

    def under(self, fence: int) -> FencedTask[M]:
        """Acts for the attempt that has this fence, from any process."""
        return FencedTask(self._transport, self._mode, self.id, fence)

    async def _ended(self, end: float, timeout: Duration | None) -> Any:
        return await self._poll(Request("GET", self._path), is_final, end, timeout)

    async def _proposed(self, end: float, timeout: Duration | None) -> Any:
        request = Request("GET", self._path, query=[("until", "proposal")])
        return await self._poll(request, _needs_its_caller, end, timeout)

    async def _poll(
        self, request: Request, done: Callable[[Any], bool], end: float, timeout: Duration | None
    ) -> Any:
        task = await self._io(poll(self._transport, request, end, done))
        if not done(task):
            raise timed_out(f"task {self.id} is still {task['state']}", timeout)
        return task

    async def _decide(self, fence: int, reason: str | None) -> Any:
        path = f"{self._path}/proposal/{'accept' if reason is None else 'reject'}"
        return await self._send(Request("POST", path, members(fence=fence, reason=reason)))

    async def _checked(
        self, check: Callable[[Any], Checked], end: float, timeout: Duration | None
    ) -> Any:
        while not is_final(task := await self._proposed(end, timeout)):
            reason = await objection(self._mode, check, read(task["proposal"], "result"))
            try:
                task = await self._decide(task["proposal"]["fence"], reason)
            except WrongState:  # Another caller has decided, or the task has ended.
                continue
            except Forbidden:  # Another agent submitted it first, and decides.
                task = await self._ended(end, timeout)
                break
            if reason is None and is_final(task):
                return result_of(task)
        result = result_of(task)
        if reason := await objection(self._mode, check, result):
            detail = f"the result of {self.id} does not pass the check, but is final: {reason}"
            raise Rejected(f"{detail}; ask again in a new scope", {"id": self.id})
        return result
