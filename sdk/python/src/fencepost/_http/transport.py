"""Sends a request, and sends it again while that is safe and there is time."""

import asyncio
import copy
import io
import json
import math
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeVar
from urllib.parse import urlencode

import aiohttp
from yarl import URL

from .._errors import (
    Draining,
    FencepostError,
    Overloaded,
    TooLarge,
    Unauthorized,
    Unavailable,
    from_problem,
)
from .._runtime import runtime
from .endpoint import Endpoint

T = TypeVar("T")
BROKEN = (aiohttp.ClientError, OSError, asyncio.TimeoutError)

_LONGEST_WAIT = 600.0
_ANSWER_TIME = 30.0
_CONNECT_TIME = 5.0
_SLOWEST_BYTES_PER_SECOND = 50_000
_STREAM_LIMITS = aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIME)
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


@dataclass
class Request:
    method: str
    path: str
    members: str = ""
    query: Sequence[tuple[str, object]] = ()
    wait_until: float | None = None
    """For a route that can wait: when to stop. Each try asks for what is left."""
    retry_for: float | None = None
    """Replaces the client's setting."""
    give_up_at: float = math.inf
    """The caller's own timeout, which ends the retries sooner."""
    work_time: float = 0
    """How much longer than most the sidecar may need to answer it."""
    raw: bool = False
    """Its reply is wanted as bytes."""
    repeatable: bool = True
    urgent: bool = False
    """It keeps a task or lease alive, so it never queues behind other requests."""
    close_later: Callable[[Callable[[], None]], None] | None = None
    """For a stream whose closing gives something back: is handed the way to hang up on a try that
    got no answer. A frozen sidecar may yet wake and act on that try."""
    endpoint: Endpoint | None = None
    """For a route that only one sidecar can answer."""
    last_event_id: str | None = None
    headers: Mapping[str, str] | None = None
    doubtful: bool = False
    """Set once a try has failed that may have taken effect."""

    def wait_left(self) -> float:
        if self.wait_until is None:
            return 0
        return min(max(self.wait_until - monotonic(), 0), _LONGEST_WAIT)


class _Passing(Exception):
    """A failure that another try may not meet."""

    def __init__(self, error: FencepostError, *, doubtful: bool, pause: float = 0) -> None:
        self.error, self.doubtful, self.pause = error, doubtful, pause


class Transport:
    def __init__(
        self, endpoints: list[Endpoint], token: str | None, retry_for: float, connect_timeout: float
    ) -> None:
        self._endpoints = endpoints
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self.retry_for = retry_for
        self._connect_timeout = connect_timeout
        self.home: Endpoint | None = None
        """The sidecar that each request tries first, whatever became of the others."""

    def view(self) -> "Transport":
        """The same sidecars, with a `home` of its own."""
        return copy.copy(self)

    @property
    def has_spare(self) -> bool:
        return len(self._endpoints) > 1

    @property
    def _reached(self) -> bool:
        return any(endpoint.reached for endpoint in self._endpoints)

    async def send(self, request: Request) -> Any:
        """The reply's JSON, or `None` if it has no body."""
        queues = request.wait_until is None and not request.urgent
        return await self._persist(request, self._exchange_in_turn if queues else self._exchange)

    async def open(self, request: Request) -> tuple[aiohttp.ClientResponse, Endpoint]:
        """A reply whose body is still to come, and the sidecar that gives it."""
        return await self._persist(request, self._open)

    def avoid(self, endpoint: Endpoint) -> None:
        """Makes another sidecar the first choice."""
        self._endpoints[:] = sorted(self._endpoints, key=lambda each: each is endpoint)

    async def _persist(
        self, request: Request, once: Callable[[Request, Endpoint], Awaitable[T]]
    ) -> T:
        failing_since, pause, tries = math.inf, 0.02, 0
        while True:
            home = None if tries % len(self._endpoints) else self.home
            endpoint = request.endpoint or home or self._endpoints[0]
            began = monotonic()
            due = began + request.wait_left()
            try:
                return await once(request, endpoint)
            except _Passing as passing:
                failure = passing
            except BROKEN as cause:
                failure = self._broken(endpoint, cause)
            self.avoid(endpoint)
            request.doubtful |= failure.doubtful
            now, tries = monotonic(), tries + 1
            if min(now, due) - began > _CONNECT_TIME:
                failing_since = math.inf  # The sidecar was back, and waiting: this is a new outage.
            failing_since = min(failing_since, now, due)
            if request.doubtful and not request.repeatable:
                raise failure.error
            if tries % len(self._endpoints) and not request.endpoint:
                continue
            left = min(failing_since + self._patience(request), request.give_up_at) - now
            if left <= 0 or failure.pause > left:
                raise failure.error
            await asyncio.sleep(min(failure.pause + pause * random.uniform(0.5, 1), left))
            pause = min(pause * 2, 0.5)

    def _patience(self, request: Request) -> float:
        if not self._reached:
            return self._connect_timeout
        return self.retry_for if request.retry_for is None else request.retry_for

    def _broken(self, endpoint: Endpoint, cause: BaseException) -> _Passing:
        why = str(getattr(cause, "os_error", cause)) or "it did not answer in time"
        if isinstance(cause, aiohttp.ClientSSLError):
            raise Unauthorized(
                f"TLS with {endpoint.name} failed: {getattr(cause, 'certificate_error', why)}. "
                "If its certificate is private, name the issuer's file in FENCEPOST_CA"
            ) from cause
        if self._reached:
            error = Unavailable(f"the sidecar at {endpoint.name} is out of reach: {why}")
        else:
            names = " or ".join(each.name for each in self._endpoints)
            error = Unavailable(
                f"no sidecar answers at {names} ({why}). Start one with `fencepost dev`, or with "
                "`fencepost sidecar` if you have a broker, or set FENCEPOST_URL to where one runs"
            )
        return _Passing(error, doubtful=not isinstance(cause, _NEVER_SENT))

    async def _open(
        self, request: Request, endpoint: Endpoint
    ) -> tuple[aiohttp.ClientResponse, Endpoint]:
        limit = request.wait_left() + _ANSWER_TIME
        opening = self._start(request, endpoint, _STREAM_LIMITS)
        if not request.close_later:
            return await asyncio.wait_for(opening, limit), endpoint
        started = runtime().spawn(opening)

        def hang_up() -> None:
            if not (started.cancel() or started.cancelled() or started.exception()):
                started.result().close()

        try:
            return await asyncio.wait_for(asyncio.shield(started), limit), endpoint
        except (asyncio.TimeoutError, asyncio.CancelledError):
            request.close_later(hang_up)
            raise

    async def _exchange_in_turn(self, request: Request, endpoint: Endpoint) -> Any:
        async with runtime().brief_requests:
            return await self._exchange(request, endpoint)

    async def _exchange(self, request: Request, endpoint: Endpoint) -> Any:
        limit = request.wait_left() + request.work_time + _ANSWER_TIME
        # The read timeout starts only once the body is sent, which a large one may never be.
        sending = len(request.members) // _SLOWEST_BYTES_PER_SECOND
        limits = aiohttp.ClientTimeout(
            total=limit + sending if sending else None, sock_connect=_CONNECT_TIME, sock_read=limit
        )
        async with await self._start(request, endpoint, limits) as response:
            body = await response.read()
        if request.raw:
            return body
        try:
            return json.loads(body) if body else None
        except ValueError:
            raise FencepostError(f"{endpoint.name} is no sidecar: its reply is not JSON") from None

    async def _start(
        self, request: Request, endpoint: Endpoint, limits: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        members, query, headers = request.members, request.query, self._headers
        if wait := math.ceil(request.wait_left() * 1000):
            if request.method == "GET":
                query = [*query, ("wait", f"{wait}ms")]
            else:
                members = f'"wait":"{wait}ms"{"," if members else ""}{members}'
        if request.headers:
            headers = {**headers, **request.headers}
        if request.last_event_id:
            headers = {**headers, "Last-Event-ID": request.last_event_id}
        url = endpoint.base + request.path
        if query:
            url += "?" + urlencode([pair for pair in query if pair[1] is not None])
        body = f"{{{members}}}".encode() if request.method in ("POST", "PUT") else None
        response = await endpoint.session().request(
            request.method,
            URL(url, encoded=True),
            # In pieces if it is large, so that an early refusal is heard.
            data=io.BytesIO(body) if body and len(body) > 2**19 else body,
            headers=headers,
            timeout=limits,
            ssl=endpoint.tls,
            allow_redirects=False,
        )
        endpoint.reached = True
        if response.status >= 300:
            async with response:
                raise _refusal(endpoint, response, await response.read())
        return response


def _refusal(endpoint: Endpoint, response: aiohttp.ClientResponse, body: bytes) -> Exception:
    try:
        error = from_problem(json.loads(body))
    except (ValueError, LookupError, AttributeError, TypeError):
        # A proxy answered, or some other server.
        kinds = {413: TooLarge, 429: Overloaded} | dict.fromkeys((502, 503, 504), Unavailable)
        detail = f"{endpoint.name} answered {response.status}, and not as a sidecar does"
        error = kinds.get(response.status, FencepostError)(detail, {"status": response.status})
    if not isinstance(error, Unavailable) and response.status != 408:
        return error
    after = response.headers.get("Retry-After", "")
    pause = float(after) if after.isdecimal() else 0
    return _Passing(error, doubtful=not isinstance(error, Overloaded | Draining), pause=pause)
