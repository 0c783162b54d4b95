"""Turns SIGTERM and Ctrl-C into a drain."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_signals(stop: Callable[[bool], None]) -> Iterator[Callable[[], bool]]:
    """Calls `stop`, with whether this is the first signal. Yields a test for whether one came."""
    process, count = os.getpid(), 0

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def handle(number: int, _frame: object) -> None:
        nonlocal count
        if os.getpid() != process:
            # A forked child inherits this handler, and must still die when it is told to.
            restore()
            signal.raise_signal(number)
            return
        count += 1
        stop(count == 1)

    # Python delivers signals to the main thread alone.
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield lambda: count > 0
    finally:
        restore()
