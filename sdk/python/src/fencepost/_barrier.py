"""Lets agents meet by a deadline."""

from typing import Any

from ._content import NOTHING, content, members, segment
from ._duration import Duration
from ._http.transport import Request, Transport
from ._http.waits import poll, timed_out, until
from ._models import BarrierStatus, parse
from ._modes import Handle, M, operation


class Barrier(Handle[M]):
    """A barrier. A name serves once."""

    def __init__(self, transport: Transport, mode: type[M], name: str, terms: str) -> None:
        super().__init__(transport, mode)
        self.name, self._terms = name, terms
        self._path = f"/v1/barriers/{segment('name', name)}"

    @operation
    async def open(self) -> BarrierStatus:
        """Opens it without arriving."""
        return parse(BarrierStatus, await self._send(Request("PUT", self._path, self._terms)))

    @operation
    async def arrive(self, party: str, value: Any = NOTHING) -> BarrierStatus:
        """Records an arrival. The first opens the barrier."""
        body = members(self._terms, content("value", value), party=party)
        return parse(BarrierStatus, await self._send(Request("POST", f"{self._path}/arrive", body)))

    @operation
    async def status(self) -> BarrierStatus:
        """Its state and arrivals."""
        return parse(BarrierStatus, await self._send(Request("GET", self._path)))

    @operation
    async def wait(self, timeout: Duration | None = None) -> BarrierStatus:
        """Its outcome, `complete` or `expired`. Raises `Timeout` if it is still open by then."""
        request, end = Request("GET", self._path), until("timeout", timeout)
        reply = await self._io(poll(self._transport, request, end, _ended))
        if not _ended(reply):
            raise timed_out(f"the barrier {self.name!r} is still open", timeout)
        return parse(BarrierStatus, reply)


def _ended(status: Any) -> bool:
    return bool(status["state"] != "open")
