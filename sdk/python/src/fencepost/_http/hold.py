"""Keeps a lease or permit by keeping its stream open, across sidecars."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

from .._content import members
from .._errors import FencepostError, Stale, Unavailable
from .._runtime import log, runtime
from .._signal import Signal
from .streams import SILENCE, Events, first_event
from .transport import Request, Transport

# After this process was stalled, news may be waiting to be read.
_LAST_LOOK = 0.02


class Hold:
    def __init__(
        self, transport: Transport, path: str, size: str, ttl: float, events: Events, grant: Any
    ) -> None:
        self._transport, self._path, self._size, self._ttl = transport, path, size, ttl
        self._events = events
        self._unanswered: list[Callable[[], None]] = []
        self.fence: int = grant["fence"]
        self._note(grant)
        self.lost = Signal()
        self.runtime = runtime()
        self._keeper = self.runtime.spawn(self._keep())

    async def release(self) -> None:
        """Gives it back, unless it is lost. With no sidecar in reach, it expires instead."""
        if not self._keeper.cancel():
            return
        request = self._request("release")
        request.retry_for = min(self._ttl, self._transport.retry_for)
        try:
            await self._transport.send(request)
        except Stale:
            if not request.doubtful:
                self.lost.give("stale")
        except Unavailable as error:
            log.warning("cannot release %s, so it will expire: %s", self._path, error)
        finally:
            self._close()

    def abandon(self) -> None:
        if self._keeper.cancel():
            self._keeper.add_done_callback(lambda _: self._close())

    def _close(self) -> None:
        for close in self._events.close, *self._unanswered:
            close()

    async def _keep(self) -> None:
        try:
            reason = await self._watch()
        except Stale:
            reason = "stale"
        except (FencepostError, asyncio.TimeoutError):
            reason = "expired"
        self.lost.give(reason)
        self._close()

    async def _watch(self) -> str:
        """Ends by this process's own timer if the sidecar stops saying how much time is left."""
        # Short enough to move from a frozen sidecar to another before the lease runs out.
        silence = min(SILENCE, self._ttl / 3)
        while True:
            try:
                event, data = await self._events.next(self._left(), silence)
            except Unavailable:
                if monotonic() >= self._sure_until:
                    return "expired"
                event, data = await self._resume()
            if event == "lost":
                return str(data["reason"])
            if event in ("granted", "held"):
                self._note(data)

    async def _resume(self) -> tuple[str, Any]:
        old, request = self._events, self._request("hold", self._size)
        request.close_later = self._unanswered.append
        self._transport.avoid(old.endpoint)
        resumed = first_event(self._transport, request, "granted")
        self._events, event, data = await asyncio.wait_for(resumed, self._left())
        old.close()  # Only now: closing the newest stream releases.
        return event, data

    def _note(self, standing: Any) -> None:
        self._sure_until = monotonic() + standing["remaining_ms"] / 1000

    def _left(self) -> float:
        return max(self._sure_until - monotonic(), _LAST_LOOK)

    def _request(self, verb: str, terms: str = "") -> Request:
        body = members(terms, fence=self.fence)
        return Request("POST", f"{self._path}/{verb}", body, retry_for=self._ttl, urgent=True)
