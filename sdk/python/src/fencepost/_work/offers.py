"""Takes one attachment's offers, in batches, when their handlers could start."""

import asyncio
import math
from collections.abc import Callable

from .._content import members
from .._errors import NotFound
from .._http.endpoint import Endpoint
from .._http.transport import Request, Transport
from .runners import Job, Runner

_BATCH_COUNT = 1000


class Offers:
    def __init__(self, transport: Transport, endpoint: Endpoint, path: str) -> None:
        self._transport, self._endpoint, self._path = transport, endpoint, path
        self.open: list[Job] = []
        """Those with no answer yet."""
        self._came = asyncio.Event()

    def add(self, job: Job) -> None:
        self.open.append(job)
        self._came.set()

    def request(self, verb: str, body: str = "") -> Request:
        path = f"{self._path}/{verb}"
        return Request("POST", path, body, retry_for=math.inf, urgent=True, endpoint=self._endpoint)

    async def take(self, runner: Runner, answered: Callable[[list[Job], list[bool]], None]) -> None:
        """Runs until it is cancelled, or the sidecar no longer knows the attachment."""
        while True:
            await self._came.wait()
            batch = self.open[: min(await runner.room(), _BATCH_COUNT)]
            tasks = [{"id": attempt.id, "fence": attempt.fence} for attempt, _ in batch]
            try:
                reply = await self._transport.send(self.request("take", members(tasks=tasks)))
            except NotFound:
                return
            del self.open[: len(batch)]
            if not self.open:
                self._came.clear()
            answered(batch, reply["taken"])
            del batch
