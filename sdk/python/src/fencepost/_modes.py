"""Lets one coroutine serve as both a blocking and an awaitable method.

A method is written once, as `async def`, and awaits only its handle's mode. The `Sync` mode blocks
instead of suspending, so there the coroutine runs to its end in the calling thread, with no loop.
"""

import asyncio
import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from functools import partial, update_wrapper, wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from ._errors import InvalidInput
from ._http.transport import Request, Transport
from ._runtime import runtime

T = TypeVar("T")
P = ParamSpec("P")

SIGNAL_CHECK = 0.25
"""The system may give a signal to any thread. Its handler then waits for the main one to wake."""


class _Errand(Generic[T]):
    """Work on the SDK's loop, for a caller elsewhere."""

    def __init__(self, work: Coroutine[Any, Any, T], wake: Callable[[], object]) -> None:
        self._runtime, self._wake = runtime(), wake
        self._runtime.post(self._start, work)

    def _start(self, work: Coroutine[Any, Any, T]) -> None:
        self.task = self._runtime.spawn(work)
        self.task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[T]) -> None:
        _ = task.cancelled() or task.exception()  # The caller may have left.
        self._wake()

    def cancel(self) -> None:
        self._runtime.post(lambda: self.task.cancel())


class Sync:
    """Marks a handle whose methods block, as in `TaskHandle[Sync]`."""

    @staticmethod
    async def _io(work: Coroutine[Any, Any, T]) -> T:
        done = threading.Lock()
        done.acquire()
        errand = _Errand(work, done.release)
        try:
            while not done.acquire(timeout=SIGNAL_CHECK):
                pass
        except BaseException:
            errand.cancel()
            raise
        return errand.task.result()

    @staticmethod
    async def _resolve(value: Any) -> Any:
        if inspect.iscoroutine(value):
            value.close()
            raise InvalidInput("an async function needs an AsyncClient and an async handler")
        return value


class Async:
    """Marks a handle whose methods are awaited, as in `TaskHandle[Async]`."""

    @staticmethod
    async def _io(work: Coroutine[Any, Any, T]) -> T:
        done = asyncio.get_running_loop().create_future()
        errand = _Errand(work, partial(runtime().wake, done))
        try:
            await done
        except BaseException:
            errand.cancel()
            raise
        return errand.task.result()

    @staticmethod
    async def _resolve(value: Any) -> Any:
        return await value if inspect.isawaitable(value) else value


M = TypeVar("M", bound=Sync | Async)


def drive(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine of the `Sync` mode."""
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a blocking call was suspended")


class Handle(Generic[M]):
    """The base of everything that talks to the sidecar."""

    def __init__(self, transport: Transport, mode: type[M]) -> None:
        self._transport = transport
        self._mode = mode

    def _io(self, work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        return self._mode._io(work)

    def _send(self, request: Request) -> Coroutine[Any, Any, Any]:
        return self._mode._io(self._transport.send(request))

    async def _items(
        self, batches: AsyncGenerator[list[Any], None], convert: Callable[[Any], T]
    ) -> AsyncGenerator[T, None]:
        """Brings a stream's items over from the SDK's loop, a batch at a time."""
        owner = runtime()

        async def pull() -> list[Any] | None:
            return await anext(batches, None)

        async def close() -> None:
            with suppress(RuntimeError):  # A cancelled pull is closing it already.
                await batches.aclose()

        try:
            while (batch := await self._io(pull())) is not None:
                for item in batch:
                    yield convert(item)
        finally:
            owner.post(lambda: owner.spawn(close()))


class operation(Generic[P, T]):
    """A method that blocks on a `Sync` handle, and is awaited on an `Async` one."""

    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        self._async = method
        self._sync = wraps(method)(lambda *args, **options: drive(method(*args, **options)))
        update_wrapper(self, method)  # type: ignore[arg-type]

    @overload
    def __get__(self, handle: Handle[Sync], owner: object) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, handle: Handle[Async], owner: object
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, handle: None, owner: object) -> Callable[..., Any]: ...
    def __get__(self, handle: Any, owner: object = None) -> Any:
        if handle is None:
            return self._async
        return MethodType(self._sync if handle._mode is Sync else self._async, handle)


class streaming(Generic[P, T]):
    """A method for `for` on a `Sync` handle, and for `async for` on an `Async` one."""

    def __init__(self, method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]]) -> None:
        self._async = method
        self._sync = wraps(method)(lambda *args, **options: _iterate(method(*args, **options)))
        update_wrapper(self, method)  # type: ignore[arg-type]

    @overload
    def __get__(
        self, handle: Handle[Sync], owner: object
    ) -> Callable[P, Generator[T, None, None]]: ...
    @overload
    def __get__(
        self, handle: Handle[Async], owner: object
    ) -> Callable[P, AsyncGenerator[T, None]]: ...
    @overload
    def __get__(self, handle: None, owner: object) -> Callable[..., Any]: ...
    def __get__(self, handle: Any, owner: object = None) -> Any:
        if handle is None:
            return self._async
        return MethodType(self._sync if handle._mode is Sync else self._async, handle)


def _iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        while True:
            yield drive(items.asend(None))
    except StopAsyncIteration:
        return
    finally:
        drive(items.aclose())


class Scope(Handle[M], Generic[M, T]):
    """A handle for `with` in the `Sync` mode, and for `async with` in the `Async` one."""

    async def _enter(self) -> T:
        raise NotImplementedError

    async def _exit(self, failed: bool) -> None:
        pass

    def __enter__(self: "Scope[Sync, T]") -> T:
        if self._mode is not Sync:
            raise TypeError("this belongs to an AsyncClient: write `async with`")
        return drive(self._enter())

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        drive(self._exit(kind is not None))

    async def __aenter__(self: "Scope[Async, T]") -> T:
        if self._mode is not Async:
            raise TypeError("this belongs to a blocking Client: write `with`, or use AsyncClient")
        return await self._enter()

    async def __aexit__(self, kind: object, error: object, trace: object) -> None:
        await self._exit(kind is not None)
