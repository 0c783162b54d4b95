"""A worker's life on the SDK's loop: it attaches, takes, reports and drains."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from .._content import members, segment
from .._errors import FencepostError, Unavailable
from .._http.streams import Events
from .._http.transport import Request, Transport
from .._runtime import log, runtime
from .._signal import Signal
from .._verdicts import Postpone, Retry, verdict
from .attempt import BaseAttempt
from .offers import Offers
from .plan import Plan
from .reports import Reports
from .runners import Coroutines, Job, Runner, Threads

_GRACE = 5.0
_HAND_BACK = verdict(Postpone())


class Agent:
    def __init__(self, transport: Transport, plan: Plan) -> None:
        # Only the sidecar that it is attached to frees a slot at once when it gets a report.
        self._transport, self._plan = transport.view(), plan
        self.runtime = runtime()
        kind = Coroutines if plan.handler.is_async else Threads
        self._runner: Runner = kind(plan.handler, plan.concurrency, self._handler_ended)
        self._reports = Reports(self._transport, self._forget, self._disown)
        # An attempt is known from its offer until its report is stored.
        self._known: dict[tuple[str, int], BaseAttempt[Any]] = {}
        self._unstarted: set[BaseAttempt[Any]] = set()
        self._running: set[BaseAttempt[Any]] = set()
        # The sidecar keeps their slots until it hears that their handlers have ended.
        self._told_to_stop: set[BaseAttempt[Any]] = set()
        self._changed = asyncio.Event()
        # How to close each stream that it has left, and the attempts which that must wait for.
        self._left: dict[Callable[[], None], set[tuple[str, int]]] = {}
        self._offers: Offers | None = None
        self._attachment: asyncio.Task[None] | None = None
        self._listener: asyncio.Task[bool] | None = None
        self._taker: asyncio.Task[None] | None = None
        # Whether the latest attachment may list an attempt that cannot be reported.
        self._disowned = False
        self._stopping: asyncio.Task[None] | None = None
        self._patient = True
        self.ended = Signal()
        self.error: Exception | None = None

    async def start(self) -> None:
        events = await self._attach(None)
        if self._stopping:
            return events.close()
        self._attachment = self.runtime.spawn(self._stay_attached(events))

    def stop(self, timeout: float | None = None) -> None:
        """Drains. A later call can only shorten the wait."""
        limit = self._plan.drain_timeout if timeout is None else timeout
        self.runtime.loop.call_later(limit, self._lose_patience)
        self._stopping = self._stopping or self.runtime.spawn(self._drain())

    async def _attach(self, retry_for: float | None) -> Events:
        self._disowned = False
        held = [{"id": of.id, "fence": of.fence} for of in self._known.values() if self._holds(of)]
        body = members(self._plan.terms, holding=held)
        request = Request("POST", "/v1/workers", body, retry_for=retry_for)
        request.close_later = self._close_when_idle
        return Events(*await self._transport.open(request))

    def _holds(self, attempt: BaseAttempt[Any]) -> bool:
        return not attempt.cancelled and attempt not in self._unstarted

    async def _stay_attached(self, events: Events) -> None:
        try:
            while await self._serve(events):
                await asyncio.sleep(0.05)
                events = await self._attach(math.inf)
            self.stop()
        except Exception as error:
            log.error("a worker has to stop: %s", error)
            self.error = error
            self.stop(0)

    async def _serve(self, events: Events) -> bool:
        """Serves one attachment, and says whether to attach again."""
        self._transport.home = events.endpoint
        listener = self._listener = self.runtime.spawn(self._listen(events))
        if self._disowned:
            listener.cancel()
        try:
            await asyncio.wait([listener])
            if again := listener.cancelled() or listener.result():
                self._transport.avoid(events.endpoint)
                self.runtime.spawn(self._hear_stops(events))
            return again
        finally:
            listener.cancel()
            if self._taker:
                self._taker.cancel()
            self._refuse_offers()
            self._offers = self._transport.home = None
            self._close_when_idle(events.close)

    async def _listen(self, events: Events) -> bool:
        try:
            while True:
                event, data = await events.next()
                if event == "task":
                    self._offered(self._plan.handler.job(self._transport, data))
                elif event == "stop":
                    self._stopped(data["id"], data["fence"], data["reason"])
                elif event == "attached":
                    path = f"/v1/workers/{segment('worker', data['worker'])}"
                    self._offers = Offers(self._transport, events.endpoint, path)
                    self._taker = self.runtime.spawn(self._take(self._offers))
                elif event == "draining" and self._transport.has_spare:
                    return True
                elif event == "end" and (self._stopping or data["reason"] != "drained"):
                    return False
        except Unavailable as error:
            log.warning("a worker lost its sidecar, and will attach again: %s", error)
            return True

    async def _hear_stops(self, events: Events) -> None:
        """Listens on to a sidecar that it has left, since there may be no other yet."""
        with suppress(FencepostError):
            while True:
                event, data = await events.next()
                if event == "stop":
                    self._stopped(data["id"], data["fence"], data["reason"])

    def _close_when_idle(self, close: Callable[[], None]) -> None:
        """A frozen sidecar that woke to a closed stream would give the running tasks away."""
        self._left[close] = set(self._known)
        self._close_idle()

    def _close_idle(self) -> None:
        for close, held in list(self._left.items()):
            if self._known.keys().isdisjoint(held):
                del self._left[close]
                close()

    def _offered(self, job: Job) -> None:
        attempt = job[0]
        self._known[attempt.id, attempt.fence] = attempt
        self._unstarted.add(attempt)
        if self._offers and not self._stopping:
            self._offers.add(job)
        else:
            self._reports.add(attempt, _HAND_BACK)

    async def _take(self, offers: Offers) -> None:
        if self._stopping:
            return await self._ask_to_drain(offers)
        try:
            await offers.take(self._runner, self._taken)
        except FencepostError as error:
            log.error("a worker has to stop: %s", error)
            self.error = error
            self.stop(_GRACE)

    def _taken(self, jobs: list[Job], taken: list[bool]) -> None:
        starting = []
        for job, ours in zip(jobs, taken, strict=True):
            attempt = job[0]
            if not ours:
                self._forget(attempt)
            elif attempt.cancelled or self._stopping:
                self._reports.add(attempt, _HAND_BACK)
            else:
                self._unstarted.remove(attempt)
                self._running.add(attempt)
                attempt._parking.on_end = partial(
                    self.runtime.post, self._parked, (attempt.id, attempt.fence)
                )
                starting.append(job)
        self._runner.start(starting)

    def _refuse_offers(self) -> None:
        if self._offers:
            unanswered, self._offers.open = self._offers.open, []
            for attempt, _ in unanswered:
                self._reports.add(attempt, _HAND_BACK)

    def _stopped(self, id: str, fence: int, reason: str) -> None:
        if attempt := self._known.get((id, fence)):
            self._interrupt(attempt, reason)
        if attempt and attempt in self._running:
            self._told_to_stop.add(attempt)
        elif attempt not in self._unstarted:
            self._reports.free_slot(id, fence)

    def _interrupt(self, attempt: BaseAttempt[Any], reason: str) -> None:
        if not attempt.cancelled:
            attempt._stop.give(reason)
            self._runner.interrupt(attempt)
            self._changed.set()

    def _parked(self, key: tuple[str, int]) -> None:
        """The report waits for the handler to unwind, so that its leases are free by then."""
        if (attempt := self._known.get(key)) and not attempt.cancelled:
            attempt._stop.give("parked")
            self._changed.set()
            self.runtime.loop.call_later(_GRACE, self._leave_behind, key)

    def _leave_behind(self, key: tuple[str, int]) -> None:
        if (attempt := self._known.get(key)) and attempt in self._running:
            log.warning("the handler of %s goes on after its wait or handoff ended it", attempt.id)
            self._runner.interrupt(attempt)
            self._handler_ended(attempt, _HAND_BACK)

    def _handler_ended(self, attempt: BaseAttempt[Any], report: str) -> None:
        if attempt not in self._running:
            return
        self._running.remove(attempt)
        self._changed.set()
        if (ending := attempt._parking.report) == "":
            if attempt in self._told_to_stop:
                self._reports.free_slot(attempt.id, attempt.fence)
            return self._forget(attempt)
        if ending and attempt.stop_reason == "parked":
            report = ending
        elif attempt.stop_reason in ("shutdown", "lease_lost"):
            report = _HAND_BACK
        elif attempt.cancelled:
            report = verdict(Retry(f"the handler was stopped: {attempt.stop_reason}"))
        self._reports.add(attempt, report)

    def _forget(self, attempt: BaseAttempt[Any]) -> None:
        self._known.pop((attempt.id, attempt.fence), None)
        self._unstarted.discard(attempt)
        self._close_idle()
        self._told_to_stop.discard(attempt)
        self._changed.set()

    def _disown(self, attempt: BaseAttempt[Any]) -> None:
        """Without a report, only the closing of its stream ends an attempt."""
        self._forget(attempt)
        self._disowned = True
        if self._listener:
            self._listener.cancel()

    def _lose_patience(self) -> None:
        self._patient = False
        self._changed.set()

    async def _ask_to_drain(self, offers: Offers) -> None:
        with suppress(FencepostError, asyncio.TimeoutError):
            await asyncio.wait_for(self._transport.send(offers.request("drain")), _GRACE)

    async def _drain(self) -> None:
        try:
            if self._offers:
                await self._ask_to_drain(self._offers)
            await self._until(
                lambda: not self._patient or not any(map(self._holds, self._known.values()))
            )
            for attempt in self._running:
                self._interrupt(attempt, "shutdown")
            await self._until(lambda: not self._running, _GRACE)
            for attempt in list(self._running):
                self._handler_ended(attempt, _HAND_BACK)
            self._refuse_offers()
            await self._until(lambda: not self._known, _GRACE)
        finally:
            if self._attachment:
                self._attachment.cancel()
                await asyncio.wait([self._attachment])
            self._reports.close()
            self._runner.close()
            self._known.clear()
            self._close_idle()
            self._changed.set()
            self.ended.give("ended")

    async def _until(self, condition: Callable[[], bool], limit: float | None = None) -> None:
        async def watch() -> None:
            while not condition():
                self._changed.clear()
                await self._changed.wait()

        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(watch(), limit)
