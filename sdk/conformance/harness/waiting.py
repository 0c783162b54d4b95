"""Waiting for conditions."""

import time

# Only a failing test waits this long.
DEADLINE = 60.0


def eventually(what, check):
    """Returns the first true value of `check()`."""
    end = time.monotonic() + DEADLINE
    while not (value := check()):
        assert time.monotonic() < end, f"gave up waiting for {what}"
        time.sleep(0.025)
    return value
