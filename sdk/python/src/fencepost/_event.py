"""Follows one published event."""

from collections.abc import Iterable
from typing import Any

from ._content import checked, listed, read, segment
from ._duration import Duration
from ._http.transport import Request, Transport
from ._http.waits import poll, until
from ._models import FINAL, EventStatus, parse
from ._modes import Handle, M, operation


class EventHandle(Handle[M]):
    """An event, by its id."""

    def __init__(
        self, transport: Transport, mode: type[M], id: str, duplicate: bool = False
    ) -> None:
        super().__init__(transport, mode)
        self.id = id
        self.duplicate = duplicate
        """Whether the publication that gave this handle repeated an existing event."""
        self._path = f"/v1/events/{segment('id', id)}"

    @operation
    async def status(self, *, groups: Iterable[str] = ()) -> EventStatus:
        """How far every group is, or those named."""
        return parse(EventStatus, await self._send(self._reading(groups)))

    @operation
    async def wait(self, timeout: Duration, *, groups: Iterable[str] = ()) -> EventStatus:
        """The status once every group's task has ended, or else at the timeout."""
        end = until("timeout", timeout)
        reply = await self._io(poll(self._transport, self._reading(groups), end, _settled))
        return parse(EventStatus, reply)

    @operation
    async def payload(self) -> Any:
        """What was published."""
        return read(await self._send(Request("GET", f"{self._path}/payload")), "payload")

    def _reading(self, groups: Iterable[str]) -> Request:
        names = checked("groups", listed("groups", groups))
        return Request("GET", self._path, query=[("group", name) for name in names or ()])


def _settled(status: Any) -> bool:
    return all(receipt["state"] in FINAL for receipt in status["groups"])
