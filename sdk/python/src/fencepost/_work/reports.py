"""Sends reports, in batches of whatever piled up while the last batch was out."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from time import time
from typing import Any

from .._content import members, segment
from .._errors import (
    FencepostError,
    InvalidInput,
    Rejected,
    Stale,
    TooLarge,
    Unavailable,
    from_problem,
)
from .._http.transport import Request, Transport
from .._runtime import log, runtime
from .._verdicts import GiveUp, Retry, verdict
from .attempt import BaseAttempt

Report = tuple[BaseAttempt[Any], str]
Told = Callable[[BaseAttempt[Any]], None]

_BATCH_COUNT = 1000
_BATCH_CHARACTERS = 64 * 1024
_MOST_BATCHES = 4
# After any other stop, the attempt ends with or without a report.
_STILL_HELD = None, "parked"


class Reports:
    def __init__(self, transport: Transport, settled: Told, refused: Told) -> None:
        self._transport, self._settled, self._refused = transport, settled, refused
        self._queue: deque[Report] = deque()
        self._senders = 0
        self._gathering = False
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, attempt: BaseAttempt[Any], report: str) -> None:
        if attempt._reporting:
            self._spawn(self._after_progress(attempt, report))
        elif len(report) > _BATCH_CHARACTERS:
            self._spawn(self._send_alone(attempt, report))
        else:
            self._queue.append((attempt, report))
            if self._senders < _MOST_BATCHES and not self._gathering:
                self._senders, self._gathering = self._senders + 1, True
                self._spawn(self._send_queued())

    def free_slot(self, id: str, fence: int) -> None:
        """Answers a `stop` for an attempt whose report may have gone to another sidecar."""
        path = f"/v1/tasks/{segment('id', id)}/postpone"
        request = Request("POST", path, members(fence=fence), retry_for=0, urgent=True)

        async def send() -> None:
            with suppress(FencepostError):
                await self._transport.send(request)

        self._spawn(send())

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = runtime().spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _after_progress(self, attempt: BaseAttempt[Any], report: str) -> None:
        if attempt._reporting:
            await asyncio.wait([attempt._reporting])
        self.add(attempt, report)

    async def _send_queued(self) -> None:
        self._gathering = False
        while self._queue:
            batch: list[Report] = []
            size = 0
            while self._queue and len(batch) < _BATCH_COUNT and size < _BATCH_CHARACTERS:
                batch.append(self._queue.popleft())
                size += len(batch[-1][1])
            await self._send_batch(batch)
        self._senders -= 1

    async def _send_batch(self, batch: list[Report]) -> None:
        items = (f"{{{members(report, id=of.id, fence=of.fence)}}}" for of, report in batch)
        request = Request("POST", "/v1/reports", f'"reports":[{",".join(items)}]', urgent=True)
        try:
            problems = (await self._transport.send(request))["problems"]
            errors = [problem and from_problem(problem) for problem in problems]
        except FencepostError as error:
            if len(batch) > 1 and isinstance(error, InvalidInput | TooLarge):
                for report in batch:  # Find the one that is at fault.
                    await self._send_batch([report])
                return
            errors = [error] * len(batch)
        for (attempt, text), refusal in zip(batch, errors, strict=True):
            self._answered(attempt, text, refusal)

    async def _send_alone(self, attempt: BaseAttempt[Any], report: str) -> None:
        if not _is_result(report):
            return await self._send_batch([(attempt, report)])
        try:
            await self._transport.send(attempt._about("complete", report))
        except FencepostError as error:
            return self._answered(attempt, report, error)
        self._settled(attempt)

    def _answered(
        self, attempt: BaseAttempt[Any], report: str, error: FencepostError | None
    ) -> None:
        if isinstance(error, Unavailable) and time() < attempt.deadline.timestamp():
            log.warning("cannot report on %s yet: %s", attempt.id, error)
            self._spawn(self._send_later(attempt, report))
        elif isinstance(error, InvalidInput | TooLarge) and _is_result(report):
            self.add(attempt, verdict(GiveUp(f"bad result: {error}")))
        elif isinstance(error, Rejected):  # That has ended the attempt.
            log.warning("the result of %s was rejected: %s", attempt.id, error)
            self._settled(attempt)
        elif error is None or isinstance(error, Stale):
            self._settled(attempt)
        elif isinstance(error, Unavailable) or attempt.stop_reason not in _STILL_HELD:
            log.error("cannot report on %s: %s", attempt.id, error)
            self._settled(attempt)
        elif not report.startswith('"error"'):
            # With no report at all, the sidecar would go on renewing an attempt that has ended.
            log.error("the report on %s was refused, so its attempt fails: %s", attempt.id, error)
            self.add(attempt, verdict(Retry(f"its report was refused: {error}")))
        else:
            log.error(
                "no report on %s is accepted, so the worker attaches again without it: %s",
                attempt.id,
                error,
            )
            self._refused(attempt)

    async def _send_later(self, attempt: BaseAttempt[Any], report: str) -> None:
        await asyncio.sleep(1)
        self.add(attempt, report)


def _is_result(report: str) -> bool:
    return report.startswith('"result')
