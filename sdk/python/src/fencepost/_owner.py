"""What the holder of a task's fence can do, in any process."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from functools import partial
from time import time
from typing import Any, TypeAlias, TypeVar, overload

from ._content import NOTHING, content, members, read, sendable
from ._duration import Duration, spell
from ._errors import NotFound
from ._http.transport import Request, Transport
from ._models import Checkpoint, Origin, Tick, parse, parse_time
from ._modes import Async, M, Sync, drive, operation
from ._run.child import Child
from ._run.member import Member
from ._run.models import Hop
from ._steps import Effect, Steps
from ._trust.inputs import Input, Signer, with_origins

T = TypeVar("T")
StepFunction: TypeAlias = Callable[[], T] | Callable[[Effect], T]


class Owner(Member[M]):
    """A task under one attempt's fence."""

    def __init__(self, transport: Transport, mode: type[M], id: str, fence: int) -> None:
        super().__init__(transport, mode, id, fence)
        self.fence = fence
        self._steps = Steps()

    @overload
    def step(
        self: "Owner[Sync]",
        name: str,
        function: StepFunction[T],
        *,
        input: Any = None,
        unsafe_to_repeat: bool = False,
        undo: Child | None = None,
    ) -> T: ...
    @overload
    async def step(
        self: "Owner[Async]",
        name: str,
        function: StepFunction[Awaitable[T]],
        *,
        input: Any = None,
        unsafe_to_repeat: bool = False,
        undo: Child | None = None,
    ) -> T: ...
    @overload
    async def step(
        self: "Owner[Async]",
        name: str,
        function: StepFunction[T],
        *,
        input: Any = None,
        unsafe_to_repeat: bool = False,
        undo: Child | None = None,
    ) -> T: ...
    def step(
        self,
        name: str,
        function: StepFunction[Any],
        *,
        input: Any = None,
        unsafe_to_repeat: bool = False,
        undo: Child | None = None,
    ) -> Any:
        """Returns the step's recorded result, or else calls `function` and records what it returns.

        The function may take an `Effect`. A step with other `input` than before fails the task. One
        that is `unsafe_to_repeat` fails it, instead of running again, when its outcome is unknown.
        `undo` is registered before the function is called, and runs if the task does not succeed.
        """
        work = self._step(
            partial(self._steps.run, self, name, function, input, unsafe_to_repeat, undo)
        )
        return drive(work) if self._mode is Sync else work

    async def _step(self, run: Callable[[], Awaitable[Any]]) -> Any:
        return await run()

    def _about(self, verb: str, *encoded: str, **options: Any) -> Request:
        body = members(*encoded, fence=self.fence, **options)
        return Request("POST", f"{self._path}/{verb}", body, urgent=True)


class Claimed(Owner[M]):
    """An attempt, with what the sidecar said of it when it was claimed."""

    def __init__(self, transport: Transport, mode: type[M], claim: Mapping[str, Any]) -> None:
        super().__init__(transport, mode, claim["id"], claim["fence"])
        self.subject: str = claim["subject"]
        """The task's subject, or the event's topic."""
        self.number: int = claim["attempt"]
        """Which attempt this is, from 1."""
        self.deadline: datetime = parse_time(claim["deadline"])
        self.event = parse(Origin, claim["event"]) if claim.get("event") else None
        self.tick = parse(Tick, claim["tick"]) if claim.get("tick") else None
        """If a schedule submitted the task: which, and for what time."""
        self.hop = parse(Hop, claim["hop"]) if claim.get("hop") else None
        """How the task came here, if it was handed off or redoes a rejected result."""
        self.instructions: str | None = claim.get("instructions")
        """What its assigner says to do. What came from peers and tools is in `inputs`."""
        self.inputs = [parse(Input, each) for each in with_origins(claim)]
        """A verifier's end with `result`, the result to check."""
        self.sender = parse(Signer, claim["sender"]) if claim.get("sender") else None
        """Who signed the task, or the event."""
        self.rejection: str | None = claim.get("rejection")
        """Why the last result for this work was rejected, if one was."""
        self.traceparent: str | None = claim.get("traceparent")
        """The W3C context for its spans: its own span if that is exported, or else the task's."""
        self.tracestate: str | None = claim.get("tracestate")

    def input(self, name: str) -> Input:
        """The input with this name. Raises `NotFound` if there is none."""
        for each in reversed(self.inputs):
            if each.name == name:
                return each
        raise NotFound(f"task {self.id} has no input named {name!r}")

    def _patience(self) -> float:
        return max(self.deadline.timestamp() - time(), self._transport.retry_for)


class FencedTask(Owner[M]):
    """An attempt that is renewed and ended by hand. Each call is `Stale` once it has moved on."""

    @operation
    async def heartbeat(self, progress: Any = NOTHING) -> None:
        """Renews the lease."""
        await self._send(self._about("heartbeat", content("progress", progress)))

    @operation
    async def complete(self, result: Any = None) -> None:
        """Stores the task's result. `Rejected`, by the subject's schema, ends the attempt."""
        await self._send(self._about("complete", content("result", result)))

    @operation
    async def fail(self, error: str, *, retry: bool = True) -> None:
        """Fails the attempt, or without `retry`, the task."""
        await self._send(self._about("fail", error=sendable(error), retry=retry))

    @operation
    async def postpone(self, delay: Duration = 0) -> None:
        """Queues the task again, with no attempt charged."""
        await self._send(self._about("postpone", delay=spell("delay", delay)))

    @operation
    async def park(self, wait: Any) -> None:
        """Ends the attempt until the `wait` of a `MustWait` is over, with no attempt charged."""
        await self._send(self._about("park", wait=wait))

    @operation
    async def hand_off(self, to: Child, reason: str, checkpoint: Checkpoint | None = None) -> str:
        """Ends the attempt by passing the work on, and returns the successor's id."""
        return str((await self._send(self._handoff(to, reason, checkpoint)))["id"])


class Claim(Claimed[M], FencedTask[M]):
    """A task taken with no worker. It lasts only while you call `heartbeat`."""

    def __init__(self, transport: Transport, mode: type[M], claim: Mapping[str, Any]) -> None:
        super().__init__(transport, mode, claim)
        self.payload: Any = read(claim, "payload")
