"""Ends an attempt in the middle of its handler, with no step cut short.

The ending is kept here, so it holds whatever becomes of the exception that unwinds the handler.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

from .._errors import MustWait, Stale
from .._modes import Async, M
from .._signal import Signal
from .._verdicts import Parked, in_effect, verdict

_within: ContextVar[tuple[object, ...]] = ContextVar("fencepost_within", default=())
"""The calls that the running code is inside. Only a step runs a user's code."""


class Parking:
    """The calls of one attempt that are under way, across threads and loops."""

    def __init__(self, mode: type[M], stop: Signal) -> None:
        self._mode, self._stop = mode, stop
        self._lock = threading.Lock()
        self._calls: set[object] = set()
        self._handing_off = False
        self._changed: Future[None] | None = None
        self._unwinding: Parked | None = None
        self.thread: int | None = None
        """That of a plain handler."""
        self.report: str | None = None
        """Set once the handler is being unwound. It is empty after a handoff, which needs none."""
        self.on_end: Callable[[], object] = lambda: None
        """Called once there is a report, and nothing is under way."""

    def check(self) -> None:
        """Keeps a handler that was unwound from acting as if its wait were over."""
        if self.report is not None and not self._in_effect():
            raise Parked

    @asynccontextmanager
    async def under_way(self) -> AsyncIterator[None]:
        call = object()

        def begin() -> bool:
            self.check()
            if not self._handing_off:
                self._calls.add(call)
            return not self._handing_off

        await self._until(begin)
        outer = _within.set((*_within.get(), call))
        try:
            yield
        except BaseException as error:
            if self._unwinding is not None and error.__cause__ is self._unwinding:
                self.report = None  # The wait turned out to be inside this step's effect.
            raise
        finally:
            with suppress(ValueError):  # An abandoned coroutine is closed in any context.
                _within.reset(outer)
            with self._lock:
                self._calls.remove(call)
                self._announce()

    async def call(self, send: Callable[[], Awaitable[Any]]) -> Any:
        try:
            async with self.under_way():
                return await send()
        except MustWait as refusal:
            report = verdict(refusal)
        self._refuse_in_effect("wait")
        # Unwinding would cancel other tasks' steps, and free the leases around them. But another
        # thread inherits no context, so it may be an effect's own, and must not wait for that.
        patient = self._mode is Async or self.thread == threading.get_ident()
        unwinding = Parked()

        def end() -> bool:
            if self._handing_off or (patient and self._calls):
                return False
            if self.report is None:
                self.report, self._unwinding = report, unwinding
                self._announce()
            return True

        await self._until(end)
        raise unwinding

    async def hand_off(self, send: Callable[[], Awaitable[Any]]) -> Parked:
        """The request itself ends the attempt, so no step may overlap it."""
        self._refuse_in_effect("hand off")

        def begin() -> bool:
            if self._handing_off or self._calls:
                return False
            self.check()
            self._handing_off = True
            return True

        await self._until(begin)
        try:
            await send()
            self.report = ""
        except MustWait as refusal:
            self.report = verdict(refusal)
        finally:
            with self._lock:
                self._handing_off = False
                self._announce()
        return Parked()

    async def settle(self) -> None:
        """Waits for the steps that other threads of an unwound handler are still in."""
        with suppress(Stale):
            await self._until(lambda: self.report is None or not self._calls)

    def _in_effect(self) -> bool:
        return any(call in self._calls for call in _within.get())

    def _refuse_in_effect(self, verb: str) -> None:
        if self._in_effect():
            raise in_effect(verb)

    def _announce(self) -> None:
        if self.report is not None and not self._calls:
            self.on_end()
        if self._changed:
            self._changed.set_result(None)
            self._changed = None

    async def _until(self, act: Callable[[], bool]) -> None:
        """Tries `act` under the lock, at each change, until it succeeds or the attempt stops."""
        while True:
            with self._lock:
                if act():
                    return
                changed = self._changed = self._changed or Future()
            if self._stop.reason:
                raise Stale(f"the attempt was stopped: {self._stop.reason}")
            await self._mode._io(self._change(changed))

    async def _change(self, changed: Future[None]) -> None:
        stopped = asyncio.ensure_future(self._stop.wait())
        try:
            either: list[asyncio.Future[Any]] = [asyncio.wrap_future(changed), stopped]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopped.cancel()
