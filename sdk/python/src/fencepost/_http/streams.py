"""Replies that arrive piece by piece: server-sent events and listings."""

import asyncio
import json
import math
from collections import deque
from collections.abc import AsyncGenerator, Callable
from time import monotonic
from typing import Any

import aiohttp

from .._errors import Corrupt, FencepostError, Unavailable, Unsupported, from_problem
from .endpoint import Endpoint
from .transport import BROKEN, Request, Transport

# The sidecar sends a comment at least every 5 s.
SILENCE = 8.0
_LISTING_SILENCE = 60.0


class Silent(Unavailable):
    """The stream is open, but nothing comes."""


class Lines:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._partial: list[bytes] = []
        self._reading: asyncio.Task[bytes] | None = None

    async def lines(self, silence: float) -> list[bytes] | None:
        """The whole lines that have come, or `None` at the end. Safe to cancel."""
        reading = self._reading = self._reading or asyncio.create_task(self._read())
        # In two parts: after this process was stalled, what came meanwhile is yet to be read.
        for part in 0.8, 0.2:
            if not reading.done():
                await asyncio.wait([reading], timeout=silence * part)
        if not reading.done():
            raise Silent(f"the sidecar has been silent for {silence:g}s")
        self._reading = None
        if not (chunk := reading.result()):
            return None
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        self._partial.append(rest)
        return lines

    async def _read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except BROKEN as cause:
            raise Unavailable(f"the sidecar's stream broke off: {cause}") from None

    def close(self) -> None:
        if self._reading and not self._reading.cancel():
            _ = self._reading.cancelled() or self._reading.exception()
        self._response.close()


class Events(Lines):
    def __init__(self, response: aiohttp.ClientResponse, endpoint: Endpoint) -> None:
        super().__init__(response)
        self.endpoint = endpoint
        self.last_id: str | None = None
        self._fields: dict[bytes, bytes] = {}
        self._ready: deque[dict[bytes, bytes]] = deque()

    async def next(self, within: float = math.inf, silence: float = SILENCE) -> tuple[str, Any]:
        """The next event's name and data. The stream's end is `Unavailable`."""
        end = monotonic() + within
        while not self._ready:
            if (lines := await self.lines(max(min(end - monotonic(), silence), 0.01))) is None:
                raise Unavailable("the sidecar ended the stream")
            for line in lines:
                if line := line.removesuffix(b"\r"):
                    name, _, value = line.partition(b":")
                    self._fields[name] = value.lstrip()
                    continue
                if b"data" in self._fields:
                    self._ready.append(self._fields)
                self._fields = {}
        fields = self._ready.popleft()
        event, data = fields.get(b"event", b"").decode(), json.loads(fields[b"data"])
        if event == "problem":
            raise from_problem(data)
        if b"id" in fields:
            self.last_id = fields[b"id"].decode()
        return event, data


async def first_event(
    transport: Transport, request: Request, *names: str
) -> tuple[Events, str, Any]:
    """Opens a stream, and reads it up to an event with one of these names."""
    failing_since = None
    while True:
        events = Events(*await transport.open(request))
        try:
            while (event := await events.next())[0] not in names:
                pass
            return events, *event
        except BaseException as error:
            events.close()
            failing_since = failing_since or monotonic()
            patient = monotonic() < failing_since + transport.retry_for
            if not (patient and isinstance(error, Unavailable)):
                raise
        await asyncio.sleep(0.1)


async def follow(
    transport: Transport, request: Request, name: str, last: Callable[[Any], bool] | None = None
) -> AsyncGenerator[list[Any], None]:
    """The data of each event called `name`, across broken streams."""
    failing_since = None
    while True:
        events = Events(*await transport.open(request))
        opened = monotonic()
        try:
            while True:
                event, data = await events.next()
                if event == name:
                    yield [data]
                    if last and last(data):
                        return
        except Unavailable:
            transport.avoid(events.endpoint)
            if failing_since is None or events.last_id or monotonic() > opened + SILENCE:
                failing_since = monotonic()
            elif monotonic() > failing_since + transport.retry_for:
                raise
        finally:
            events.close()
        request.last_event_id = events.last_id or request.last_event_id
        await asyncio.sleep(0.1)


async def listing(transport: Transport, request: Request) -> AsyncGenerator[list[Any], None]:
    """A listing's items. An unreadable record is raised after all the readable ones."""
    lines = Lines((await transport.open(request))[0])
    skipped: FencepostError | None = None
    try:
        while (batch := await lines.lines(_LISTING_SILENCE)) is not None:
            items = [json.loads(line) for line in batch if line.strip()]
            yield [item for item in items if "problem" not in item]
            for error in (from_problem(item["problem"]) for item in items if "problem" in item):
                if not isinstance(error, Corrupt | Unsupported):
                    raise error
                skipped = skipped or error
    finally:
        lines.close()
    if skipped:
        raise skipped
