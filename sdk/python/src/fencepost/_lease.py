"""Leases and semaphores."""

import asyncio
import threading
from collections.abc import AsyncGenerator
from contextvars import ContextVar
from typing import Any, TypeVar

from ._content import content, members, read, segment
from ._duration import Duration, seconds, spell
from ._errors import Stale
from ._http.hold import Hold
from ._http.streams import first_event, follow
from ._http.transport import Request, Transport
from ._http.waits import await_turn, until
from ._models import Holding, LeaseStatus, parse
from ._modes import Handle, M, Scope, Sync, operation, streaming
from ._runtime import runtime

in_blocks: ContextVar[list[Any] | None] = ContextVar("fencepost_in_blocks", default=None)
"""For an async handler: the task of each `async with` on a lease or permit that it has open."""


class Permit(Handle[M]):
    """One of a semaphore's permits, renewed until it is released or lost."""

    def __init__(self, of: "_Holdable[M, Any]", hold: Hold) -> None:
        super().__init__(of._transport, of._mode)
        self.name: str = of.name
        self.fence: int = hold.fence
        self._path: str = of._path
        self._hold = hold

    @property
    def lost(self) -> str | None:
        """`None` until it is lost; then `expired`, `longest_hold`, `broken` or `stale`."""
        return self._hold.lost.reason

    @operation
    async def wait_lost(self, timeout: Duration | None = None) -> str | None:
        """Waits for the loss, and returns `lost`."""
        return await self._io(self._hold.lost.wait(timeout))

    @operation
    async def release(self) -> None:
        """Gives it back."""
        await self._release()

    async def _release(self) -> None:
        if self._hold.runtime is runtime():  # A forked child holds nothing.
            await self._io(self._hold.release())


class _Values(Handle[M]):
    _path: str
    fence: int

    @operation
    async def get(self, key: str, default: Any = None) -> Any:
        """One of the lease's values. Like `put` and `delete`, it is `Stale` for an old holder."""
        return await _value(self, self._path, key, self.fence, default)

    @operation
    async def put(self, key: str, value: Any) -> None:
        """Stores a value, which later holders see."""
        body = members(content("value", value), fence=self.fence)
        await self._send(Request("PUT", _value_path(self._path, key), body))

    @operation
    async def delete(self, key: str) -> None:
        """Removes a value."""
        path = _value_path(self._path, key)
        await self._send(Request("DELETE", path, query=[("fence", self.fence)]))


class HeldLease(Permit[M], _Values[M]):
    """A lease that this process holds, renewed until it is released or lost."""


class FencedLease(_Values[M]):
    """A lease under a holder's fence. Nothing renews it for you."""

    def __init__(self, of: "Lease[M]", fence: int) -> None:
        super().__init__(of._transport, of._mode)
        self._path, self.fence = of._path, fence

    @operation
    async def renew(self) -> None:
        """Keeps it for another ttl."""
        await self._send(Request("POST", f"{self._path}/renew", members(fence=self.fence)))

    @operation
    async def release(self) -> None:
        """Gives it back."""
        request = Request("POST", f"{self._path}/release", members(fence=self.fence))
        try:
            await self._send(request)
        except Stale:
            if not request.doubtful:
                raise


H = TypeVar("H", bound=Permit[Any])


class _Holdable(Scope[M, H]):
    _kind: str
    _held: type[Any]

    def __init__(
        self,
        transport: Transport,
        mode: type[M],
        name: str,
        ttl: Duration,
        wait: Duration,
        options: str,
        permits: int | None = None,
    ) -> None:
        super().__init__(transport, mode)
        self.name = name
        self._path = f"/v1/{self._kind}s/{segment('name', name)}"
        self._ttl, self._wait = seconds("ttl", ttl), seconds("wait", wait)
        self._size = members(permits=permits)
        self._terms = members(self._size, options, ttl=spell("ttl", ttl))
        # Many threads or tasks may be inside one handle's `with` at once.
        self._entered: list[tuple[object, H]] = []

    @operation
    async def acquire(self) -> H:
        """Takes it outside a `with` block. Raises `Held` if the wait ends first."""
        return await self._acquire()

    @operation
    async def status(self) -> LeaseStatus:
        """Who holds it, and how many wait."""
        return parse(LeaseStatus, await self._send(Request("GET", self._path)))

    async def _acquire(self) -> H:
        granted: list[Hold] = []

        async def ask(request: Request) -> None:
            events, _, grant = await first_event(self._transport, request, "granted")
            granted.append(Hold(self._transport, self._path, self._size, self._ttl, events, grant))

        def abandon() -> None:
            for hold in granted:
                hold.abandon()

        request = Request("POST", f"{self._path}/hold", self._terms)
        try:
            await self._io(await_turn(request, until("wait", self._wait), ask))
        except BaseException:
            # It may have been granted just as the caller was cancelled.
            runtime().post(abandon)
            raise
        held: H = self._held(self, granted[0])
        return held

    def _caller(self) -> object:
        return threading.current_thread() if self._mode is Sync else asyncio.current_task()

    async def _enter(self) -> H:
        held = await self._acquire()
        self._entered.append((self._caller(), held))
        if self._mode is not Sync and (tasks := in_blocks.get()) is not None:
            tasks.append(self._caller())
        return held

    async def _exit(self, failed: bool) -> None:
        caller, entered = self._caller(), self._entered[::-1]
        entry = next((entry for entry in entered if entry[0] is caller), entered[0])
        self._entered.remove(entry)
        if (tasks := in_blocks.get()) and entry[0] in tasks:
            tasks.remove(entry[0])
        held = entry[1]
        await held._release()
        if held.lost and not failed:
            raise Stale(f"the {self._kind} {self.name!r} was lost inside the block: {held.lost}")


class Semaphore(_Holdable[M, Permit[M]]):
    """So many holders at once. A `with` block holds one permit."""

    _kind, _held = "semaphore", Permit


class Lease(_Holdable[M, HeldLease[M]]):
    """One holder at a time. A `with` block holds it, and ends with `Stale` if it was lost."""

    _kind, _held = "lease", HeldLease

    @operation
    async def value(self, key: str, default: Any = None) -> Any:
        """Reads a value without holding the lease."""
        return await _value(self, self._path, key, None, default)

    @operation
    async def break_lease(self) -> Holding | None:
        """Takes it from its holder, and says who that was. It is never sent twice."""
        reply = await self._send(Request("POST", f"{self._path}/break", repeatable=False))
        return _holding(reply["broken"])

    @streaming
    def follow(self) -> AsyncGenerator[Holding | None, None]:
        """The holder now, at each change, and again after a reconnect."""
        changes = follow(self._transport, Request("GET", f"{self._path}/events"), "holder")
        return self._items(changes, lambda change: _holding(change["holder"]))

    def under(self, fence: int) -> FencedLease[M]:
        """Acts for the holder that has this fence, from any process."""
        return FencedLease(self, fence)


def _holding(reply: Any) -> Holding | None:
    return None if reply is None else parse(Holding, reply)


def _value_path(lease: str, key: str) -> str:
    return f"{lease}/values/{segment('key', key)}"


async def _value(handle: Handle[Any], lease: str, key: str, fence: int | None, default: Any) -> Any:
    reply = await handle._send(Request("GET", _value_path(lease, key), query=[("fence", fence)]))
    return read(reply, "value") if reply["found"] else default
