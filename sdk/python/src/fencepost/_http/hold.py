"""Keeps a lease or permit by keeping its stream open, across sidecars."""

import asyncio

from .._content import members
from .._errors import FencepostError, Stale, Unavailable
from .._runtime import log, runtime
from .._signal import Signal
from .streams import Events, Silent, first_event
from .transport import Request, Transport


class Hold:
    def __init__(
        self, transport: Transport, path: str, terms: str, ttl: float, events: Events, fence: int
    ) -> None:
        self._transport, self._path, self._terms, self._ttl = transport, path, terms, ttl
        self._events = events
        self.fence = fence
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
        # A sidecar that was just heard has two thirds of the ttl in hand. A quarter of silence
        # and a third to get an answer stay within that, so the holder learns before a successor.
        while True:
            try:
                event, data = await self._events.next(self._ttl / 4)
                if event == "lost":
                    return str(data["reason"])
            except Silent:
                await asyncio.wait_for(self._transport.send(self._request("renew")), self._ttl / 3)
            except Unavailable:
                await asyncio.wait_for(self._resume(), self._ttl / 3)

    async def _resume(self) -> None:
        request = self._request("hold", self._terms)
        self._events.close()
        self._events, _, _ = await first_event(self._transport, request, ("granted",))

    def _request(self, verb: str, terms: str = "") -> Request:
        body = members(terms, fence=self.fence)
        return Request("POST", f"{self._path}/{verb}", body, retry_for=self._ttl, urgent=True)
