"""Runs handlers: plain functions on threads, coroutines on the loop that started the worker."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Protocol

from .._arity import takes
from .._content import content, read
from .._errors import FencepostError, InvalidInput
from .._http.transport import Transport
from .._lease import in_blocks
from .._modes import Async, Sync, drive
from .._runtime import log, runtime, settle
from .._tracing import within
from .._verdicts import GiveUp, Postpone, is_verdict, verdict
from .attempt import AsyncAttempt, Attempt, BaseAttempt

Ended = Callable[[BaseAttempt[Any], str], None]
"""Called on the SDK's loop with an attempt whose handler has ended, and its report."""
Job = tuple[BaseAttempt[Any], Any]

_MOST_ABANDONED = 32


class Handler:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._wants_attempt = takes(function, 1, "attempt")
        forms = function, inspect.unwrap(function), type(function).__call__
        self.is_async = any(map(inspect.iscoroutinefunction, forms))

    def job(self, transport: Transport, claim: Mapping[str, Any]) -> Job:
        if self.is_async:
            return AsyncAttempt(transport, Async, claim), read(claim, "payload")
        return Attempt(transport, Sync, claim), read(claim, "payload")

    def __call__(self, attempt: BaseAttempt[Any], payload: Any) -> Any:
        if self._wants_attempt:
            return self._function(payload, attempt)
        return self._function(payload)


class Runner(Protocol):
    """Its methods are called on the SDK's loop."""

    async def room(self) -> int:
        """Waits until a handler could start, and says how many could."""

    def start(self, jobs: list[Job]) -> None: ...

    def interrupt(self, attempt: BaseAttempt[Any]) -> None: ...

    def close(self) -> None: ...


class Threads:
    """A thread can't be stopped, so those of stopped attempts count against a bound."""

    def __init__(self, handler: Handler, concurrency: int, ended: Ended) -> None:
        self._handler, self._ended = handler, ended
        self._context = contextvars.copy_context()
        self._most = concurrency + _MOST_ABANDONED
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._threads = self._busy = 0
        self._freed = asyncio.Event()

    async def room(self) -> int:
        while self._busy >= self._most:
            log.warning("handlers ignore attempt.cancelled: no task is taken until one returns")
            self._freed.clear()
            await self._freed.wait()
        return self._most - self._busy

    def start(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._busy += 1
            if self._busy > self._threads:
                try:
                    threading.Thread(target=self._work, name="fencepost-task", daemon=True).start()
                except RuntimeError as error:
                    log.warning("cannot start a thread for %s: %s", job[0].id, error)
                    self._finish(job[0], verdict(Postpone(1)))
                    continue
                self._threads += 1
            self._jobs.put(job)

    def interrupt(self, attempt: BaseAttempt[Any]) -> None:
        pass

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)

    def _work(self) -> None:
        owner = runtime()
        while job := self._jobs.get():
            job[0]._parking.thread = threading.get_ident()
            try:
                report = _success(self._context.copy().run(self._call, *job))
            except BaseException as error:
                report = _failure(job[0], error)
            if owner is not runtime():
                return  # The handler forked, and this is the child.
            drive(job[0]._parking.settle())
            owner.post(self._finish, job[0], report)
            del job, report

    def _call(self, attempt: BaseAttempt[Any], payload: Any) -> Any:
        with within(attempt.traceparent, attempt.tracestate):
            return self._handler(attempt, payload)

    def _finish(self, attempt: BaseAttempt[Any], report: str) -> None:
        self._busy -= 1
        self._freed.set()
        self._ended(attempt, report)


class Coroutines:
    def __init__(self, handler: Handler, concurrency: int, ended: Ended) -> None:
        self._handler, self._concurrency, self._ended = handler, concurrency, ended
        self._context = contextvars.copy_context()
        self._loop = asyncio.get_running_loop()
        self._runtime = runtime()
        self._tasks: dict[BaseAttempt[Any], asyncio.Task[str]] = {}

    async def room(self) -> int:
        # A blocked loop doesn't answer, so its offers go to other agents.
        answered = self._runtime.loop.create_future()
        if not self._post(self._runtime.post, settle, answered):
            raise FencepostError("the event loop that started this worker is closed")
        await answered
        return self._concurrency

    def start(self, jobs: list[Job]) -> None:
        if not self._post(self._start, jobs):
            for attempt, _ in jobs:
                self._ended(attempt, verdict(Postpone()))

    def interrupt(self, attempt: BaseAttempt[Any]) -> None:
        self._post(lambda: attempt in self._tasks and self._tasks[attempt].cancel())

    def close(self) -> None:
        pass

    def _post(self, callback: Callable[..., object], *args: Any) -> bool:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, *args, context=self._context)
            return True
        return False

    def _start(self, jobs: list[Job]) -> None:
        for attempt, payload in jobs:
            task = self._tasks[attempt] = self._loop.create_task(self._run(attempt, payload))
            task.add_done_callback(partial(self._finish, attempt))

    async def _run(self, attempt: BaseAttempt[Any], payload: Any) -> str:
        if attempt.cancelled:
            return verdict(Postpone())
        holders: list[asyncio.Task[Any]] = []
        in_blocks.set(holders)
        try:
            with within(attempt.traceparent, attempt.tracestate):
                return _success(await Async._resolve(self._handler(attempt, payload)))
        except Exception as error:
            return _failure(attempt, error)
        finally:
            # `gather` leaves its other branches running, and the next attempt needs their leases.
            if attempt._parking.report is not None and (
                left := {task for task in holders if task is not asyncio.current_task()}
            ):
                for task in left:
                    task.cancel()
                await asyncio.wait(left)

    def _finish(self, attempt: BaseAttempt[Any], task: asyncio.Task[str]) -> None:
        del self._tasks[attempt]
        try:
            report = task.result()
        except BaseException as error:
            report = verdict(error)
        self._runtime.post(self._ended, attempt, report)


def _success(result: Any) -> str:
    try:
        return content("result", result)
    except InvalidInput as error:
        return verdict(GiveUp(f"bad result: {error}"))


def _failure(attempt: BaseAttempt[Any], error: BaseException) -> str:
    if not attempt.cancelled and attempt._parking.report is None and not is_verdict(error):
        log.warning("attempt %d of %s failed", attempt.number, attempt.id, exc_info=error)
    return verdict(error)
