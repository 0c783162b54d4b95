"""The ways to run a function for one attempt, and to kill it at one of its steps.

Each returns how many steps it took, or raises `Killed` or the function's error.
"""

import asyncio
import inspect
import json
import mmap
import os
import signal
import threading
import types
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from .._content import describe
from .commands import CommandFailed, kill_group
from .lines import Lines

T = TypeVar("T")


class Killed(BaseException):
    """Not an `Exception`, so that a handler does not catch it."""


async def in_task(call: Callable[[], Any], kill_at: int | None) -> int:
    """A step is a wait. The kill is an exception as the wait ends."""
    coroutine, waits = call(), 0

    @types.coroutine
    def stepped() -> Generator[Any, None, None]:
        nonlocal waits
        error: BaseException | None = None
        while True:
            try:
                awaited = coroutine.throw(error) if error else coroutine.send(None)
            except StopIteration:
                return
            waits += 1
            try:
                yield awaited
                error = Killed() if waits == kill_at else None
            except BaseException as thrown:
                error = thrown

    await stepped()
    return waits


async def in_thread(call: Callable[[], Any], kill_at: int | None, home: str | None) -> int:
    """A step is a line. The kill is an exception."""

    def kill() -> None:
        raise Killed

    lines = Lines(kill_at, kill, raises=True)
    try:
        await _on_a_thread(lambda: lines.run(lambda: _to_the_end(call), home))
    finally:
        lines.kill_at = 0  # A run that has timed out ends at its next line.
    return lines.count


async def in_process(call: Callable[[], Any], kill_at: int | None, home: str | None) -> int:
    """A step is a line. The kill is SIGKILL."""
    note = mmap.mmap(-1, 1 << 16)
    forked: Future[int] = Future()

    def fork() -> int:
        try:
            pid = os.fork()
        except OSError as error:
            forked.set_exception(error)
            raise
        if pid == 0:
            _as_the_child(call, kill_at, home, note)
        with suppress(OSError):
            os.setpgid(pid, pid)
        forked.set_result(pid)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    try:
        status = await _on_a_thread(fork)
    finally:
        kill_group(forked.result())
    if status == -signal.SIGKILL and kill_at:
        raise Killed
    count, error = json.loads(note.readline()) if note[0] else (0, f"exit status {status}")
    if error:
        raise CommandFailed(error)
    return int(count)


def _as_the_child(
    call: Callable[[], Any], kill_at: int | None, home: str | None, note: mmap.mmap
) -> None:
    try:
        os.setpgid(0, 0)
        lines, error = Lines(kill_at, lambda: kill_group(os.getpid()), raises=False), None
        try:
            lines.run(lambda: _to_the_end(call), home)
        except BaseException as failure:
            error = describe(failure)[:2000]
        note.write(json.dumps([lines.count, error]).encode() + b"\n")
    finally:
        os._exit(0)


def _to_the_end(call: Callable[[], Any]) -> None:
    if inspect.iscoroutine(result := call()):
        asyncio.run(result)


async def _on_a_thread(function: Callable[[], T]) -> T:
    """Unlike an executor's, the thread can't keep the tests from ending."""
    ended: Future[T] = Future()
    ended.set_running_or_notify_cancel()

    def run() -> None:
        try:
            ended.set_result(function())
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(ended)
