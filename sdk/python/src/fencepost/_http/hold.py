"""Keeps a lease or permit by keeping its stream open, across sidecars."""

import asyncio
from time import monotonic
from typing import Any

from .._content import members
from .._errors import FencepostError, Stale, Unavailable
from .._runtime import log, runtime
from .._signal import Signal
from .streams import Events, Silent, first_event
from .transport import Request, Transport

# After this process was stalled, news may be waiting to be read.
_LAST_LOOK = 0.02


class Hold:
    def __init__(
        self, transport: Transport, path: str, size: str, ttl: float, events: Events, grant: Any
    ) -> None:
        self._transport, self._path, self._size, self._ttl = transport, path, size, ttl
        self._events = events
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
            self._events.close()

    def abandon(self) -> None:
        if self._keeper.cancel():
            self._events.close()

    async def _keep(self) -> None:
        try:
            reason = await self._watch()
        except Stale:
            reason = "stale"
        except (FencepostError, asyncio.TimeoutError):
            reason = "expired"
        self.lost.give(reason)
        self._events.close()

    async def _watch(self) -> str:
        """Ends by this process's own timer if the sidecar stops saying how much time is left."""
        while True:
            try:
                event, data = await self._events.next(within=self._left())
            except Silent:
                return "expired"
            except Unavailable:
                self._events.close()
                resumed = first_event(self._transport, self._request("hold", self._size), "granted")
                self._events, event, data = await asyncio.wait_for(resumed, self._left())
            if event == "lost":
                return str(data["reason"])
            if event in ("granted", "held"):
                self._note(data)

    def _note(self, standing: Any) -> None:
        self._sure_until = monotonic() + standing["remaining_ms"] / 1000

    def _left(self) -> float:
        return max(self._sure_until - monotonic(), _LAST_LOOK)

    def _request(self, verb: str, terms: str = "") -> Request:
        body = members(terms, fence=self.fence)
        return Request("POST", f"{self._path}/{verb}", body, retry_for=self._ttl, urgent=True)
