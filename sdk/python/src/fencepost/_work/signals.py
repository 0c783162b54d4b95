"""Turns SIGTERM and Ctrl-C into a drain of every worker that is inside `run`."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .._modes import SIGNAL_CHECK

_listeners: list[Callable[[], None]] = []
_replaced: dict[signal.Signals, Any] = {}


@contextmanager
def on_signals(stop: Callable[[bool], None]) -> Iterator[Callable[[], bool]]:
    """Calls `stop`, with whether this is the first signal. Yields a test for whether one came."""
    count = 0

    def listener() -> None:
        nonlocal count
        count += 1
        stop(count == 1)

    def keep_waking() -> None:
        if listener in _listeners:
            with suppress(RuntimeError):  # With no loop, the blocking wait wakes by itself.
                asyncio.get_running_loop().call_later(SIGNAL_CHECK, keep_waking)

    # Only the main thread may handle signals.
    if threading.current_thread() is threading.main_thread():
        _listeners.append(listener)
        if not _replaced:
            for number in signal.SIGTERM, signal.SIGINT:
                _replaced[number] = signal.signal(number, _handle)
        keep_waking()
    try:
        yield lambda: count > 0
    finally:
        if listener in _listeners:
            _listeners.remove(listener)
            if not _listeners:
                _restore()


def _handle(_number: int, _frame: object) -> None:
    for listener in _listeners:
        listener()


def _restore() -> None:
    _listeners.clear()
    while _replaced:
        number, handler = _replaced.popitem()
        signal.signal(number, signal.SIG_DFL if handler is None else handler)


if hasattr(os, "register_at_fork"):
    # A forked child has no workers, and must still die when it is told to.
    os.register_at_fork(after_in_child=_restore)
