"""What a handler is given."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial
from typing import Any, NoReturn

from .._content import content
from .._duration import Duration
from .._errors import FencepostError, Stale, TooLarge
from .._http.transport import Request, Transport
from .._models import Checkpoint
from .._modes import Async, M, Sync, operation
from .._owner import Claimed
from .._run.child import Child
from .._runtime import log, runtime
from .._signal import Signal
from .parking import Parking

_PROGRESS_BYTES = 8192


class BaseAttempt(Claimed[M]):
    """One run of a handler on a task."""

    def __init__(self, transport: Transport, mode: type[M], claim: Mapping[str, Any]) -> None:
        super().__init__(transport, mode, claim)
        self._stop = Signal()
        self._parking = Parking(mode, self._stop)
        self._progress: str | None = None
        self._reported: str | None = None
        self._reporting: asyncio.Task[None] | None = None

    @property
    def cancelled(self) -> bool:
        """Whether the handler should stop. What it returns after that does not count."""
        return self._stop.reason is not None

    @property
    def stop_reason(self) -> str | None:
        """`cancelled`, `expired`, `timed_out`, `lease_lost`, `halted`, `parked` or `shutdown`."""
        return self._stop.reason

    @operation
    async def wait_cancelled(self, timeout: Duration | None = None) -> bool:
        """Sleeps until the handler should stop, or for `timeout`. Returns `cancelled`."""
        return await self._io(self._stop.wait(timeout)) is not None

    @operation
    async def hand_off(
        self, to: Child, reason: str, checkpoint: Checkpoint | None = None
    ) -> NoReturn:
        """Passes the work on, and ends the handler. This task then ends as its successor does.

        The successor resumes from `checkpoint`, or else from this task's last.
        """
        request = self._handoff(to, reason, checkpoint)
        raise await self._parking.hand_off(partial(self._send, request))

    def progress(self, value: Any) -> None:
        """Reports progress in the background. The latest report wins."""
        encoded = content("progress", value)
        raw = isinstance(value, bytes | bytearray | memoryview)
        size = len(value) if raw else len(encoded.encode()) - len('"progress":')
        if size > _PROGRESS_BYTES:
            raise TooLarge(f"a progress report has at most {_PROGRESS_BYTES} bytes, not {size}")
        self._progress = encoded
        if self._reporting is None:
            runtime().post(self._report_progress)

    def _send(self, request: Request) -> Coroutine[Any, Any, Any]:
        self._parking.check()
        return super()._send(request)

    async def _send_or_park(self, request: Request) -> Any:
        return await self._parking.call(partial(self._send, request))

    async def _step(self, run: Callable[[], Awaitable[Any]]) -> Any:
        async with self._parking.under_way():
            return await run()

    def _report_progress(self) -> None:
        if self._reporting is None and self._progress is not self._reported:
            self._reporting = runtime().spawn(self._send_progress())

    async def _send_progress(self) -> None:
        try:
            while (latest := self._progress) and latest is not self._reported:
                self._reported = latest
                await self._transport.send(self._about("heartbeat", latest))
        except Stale:
            pass
        except FencepostError as error:
            log.warning("cannot report the progress of %s: %s", self.id, error)
        self._reporting = None
        self._report_progress()  # One may have come since the loop's last look.


class Attempt(BaseAttempt[Sync]):
    """The attempt of a handler that runs on a thread."""


class AsyncAttempt(BaseAttempt[Async]):
    """The attempt of an `async def` handler."""
