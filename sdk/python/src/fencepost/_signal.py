"""A one-time notice, given on the SDK's loop and read from anywhere."""

import asyncio
from contextlib import suppress

from ._duration import Duration, seconds


class Signal:
    def __init__(self) -> None:
        self.reason: str | None = None
        self._given = asyncio.Event()

    def give(self, reason: str) -> None:
        self.reason = self.reason or reason
        self._given.set()

    async def wait(self, timeout: Duration | None = None) -> str | None:
        limit = None if timeout is None else seconds("timeout", timeout)
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._given.wait(), limit)
        return self.reason
