"""The SDK's own thread. All traffic runs on its loop, so blocked user code loses nothing."""

import asyncio
import atexit
import logging
import os
import socket
import threading
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import aiohttp

T = TypeVar("T")
log = logging.getLogger("fencepost")

_lock = threading.RLock()
_current: "Runtime | None" = None
# A forked child must never finalize its parent's loop: they share one epoll or kqueue.
_inherited: list["Runtime"] = []


class _Loop(asyncio.SelectorEventLoop):
    """Knows its sockets, so that a forked child can let go of them."""

    def __init__(self) -> None:
        super().__init__()
        self.sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    async def sock_connect(self, sock: socket.socket, address: Any) -> None:
        with _lock:
            self.sockets.add(sock)
            if hasattr(os, "fork"):
                # A child may have been forked with a copy of it just now, so use a new one.
                with socket.socket(sock.family, sock.type, sock.proto) as fresh:
                    fresh.setblocking(False)
                    os.dup2(fresh.fileno(), sock.fileno(), inheritable=False)
        if sock.family in (socket.AF_INET, socket.AF_INET6):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in ("TCP_KEEPIDLE", 10), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 4):
                if hasattr(socket, option):
                    sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        await super().sock_connect(sock, address)


class Runtime:
    """One for each process, started on first use. Its clients share its connections."""

    def __init__(self) -> None:
        self.loop = _Loop()
        self.sessions: dict[object, aiohttp.ClientSession] = {}
        # Each request takes a socket, and the process needs most of its files for other things.
        files = _open_file_limit()
        self.brief_requests = asyncio.Semaphore(min(files // 8, 128))
        self.waiting_requests = asyncio.Semaphore(min(files // 3, 1024))
        self._tasks: set[asyncio.Task[Any]] = set()
        self._due: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
        threading.Thread(target=self.loop.run_forever, name="fencepost", daemon=True).start()

    def post(self, callback: Callable[..., object], *args: Any) -> None:
        """Calls back on the loop. Safe from any thread, and from a signal handler."""
        self.loop.call_soon_threadsafe(callback, *args)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a task, from the loop, and keeps it alive until it ends."""
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def wake(self, future: asyncio.Future[None]) -> None:
        """Settles another loop's future, from this one. Those of one turn share a system call."""
        if not (due := self._due.setdefault(future.get_loop(), [])):
            self.loop.call_soon(self._wake_all, future.get_loop())
        due.append(future)

    def _wake_all(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # It may be closed.
            loop.call_soon_threadsafe(settle, *self._due.pop(loop))

    async def close(self) -> None:
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        for session in list(self.sessions.values()):
            await session.close()


def settle(*futures: asyncio.Future[None]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


def _open_file_limit() -> int:
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 512
    return limit if limit > 0 else 2**20


def runtime() -> Runtime:
    global _current
    if _current is None:
        with _lock:
            _current = _current or Runtime()
    return _current


def _leave_parent() -> None:
    """An attachment that lived on in a child would hide its agent's death."""
    global _current, _lock
    _lock = threading.RLock()
    if _current is None:
        return
    _inherited.append(_current)
    # The numbers stay taken, because the parent's socket objects still refer to them.
    with open(os.devnull) as nothing:
        for sock in _current.loop.sockets:
            if sock.fileno() >= 0:
                os.dup2(nothing.fileno(), sock.fileno(), inheritable=False)
    _current = None


@atexit.register
def _close() -> None:
    if _current is not None:
        with suppress(Exception):
            asyncio.run_coroutine_threadsafe(_current.close(), _current.loop).result(2)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _lock.acquire(),
        after_in_parent=lambda: _lock.release(),
        after_in_child=_leave_parent,
    )
