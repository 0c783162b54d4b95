"""Waiting for conditions."""

import time
from datetime import datetime

# Only a failing test waits this long.
DEADLINE = 60.0


def eventually(what, check):
    """Returns the first true value of `check()`."""
    end = time.monotonic() + DEADLINE
    while not (value := check()):
        assert time.monotonic() < end, f"gave up waiting for {what}"
        time.sleep(0.025)
    return value


# Long enough for a busy machine to renew in time.
LEASE = "2s"


def outlast(leases, holding):
    """Returns once so many leases have passed, by the broker's clock, under one fence.

    `holding()` gives the fence and the time at which its lease expires.
    """
    fence, first = holding()

    def renewed_enough():
        now, expiry = holding()
        assert now == fence, "the lease was lost"
        time.sleep(0.1)
        passed = datetime.fromisoformat(expiry) - datetime.fromisoformat(first)
        return passed.total_seconds() >= leases * int(LEASE.removesuffix("s"))

    eventually(f"{leases} leases to pass", renewed_enough)
