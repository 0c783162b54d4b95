"""Waits of any length, made of requests that each wait a bounded time."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, TypeVar

from .._duration import Duration, seconds
from .._errors import Held, Timeout
from .._runtime import runtime
from .transport import Request, Transport

T = TypeVar("T")


def until(field: str, span: Duration | None) -> float:
    return math.inf if span is None else monotonic() + seconds(field, span)


async def send_waiting(transport: Transport, request: Request, end: float) -> Any:
    """Lets the sidecar wait until `end`, unless too many requests are waiting already."""
    if end > monotonic():
        request.give_up_at = end
    seats = runtime().waiting_requests
    if seats.locked():
        request.wait_until = None
        return await transport.send(request)
    request.wait_until = end
    async with seats:
        return await transport.send(request)


async def poll(
    transport: Transport, request: Request, end: float, done: Callable[[Any], bool]
) -> Any:
    """The first reply that is `done`, or the one at `end`."""
    pause = 0.05
    while True:
        reply = await send_waiting(transport, request, end)
        if done(reply) or monotonic() >= end:
            return reply
        await asyncio.sleep(min(pause * random.uniform(0.5, 1), end - monotonic()))
        pause = min(pause * 2, 5)


async def await_turn(request: Request, end: float, ask: Callable[[Request], Awaitable[T]]) -> T:
    """Asks again after `Held`, if the wait is longer than one request's can be."""
    request.wait_until = end
    while True:
        asked_until = monotonic() + request.wait_left()
        try:
            return await ask(request)
        except Held:
            if asked_until >= end - 1:
                raise
        # A rate limit refuses at once when the next turn is further off than the wait.
        await asyncio.sleep(min(asked_until - monotonic(), 60))


def timed_out(what: str, timeout: Duration | None) -> Timeout:
    return Timeout(f"{what} after {seconds('timeout', timeout or 0):g}s")
