"""Rate limits and shared calls."""

import json
from collections.abc import Callable
from typing import Any

from ._content import content, members, read, segment
from ._duration import Duration, seconds
from ._errors import FencepostError
from ._http.streams import Events, first_event
from ._http.transport import Request, Transport
from ._http.waits import await_turn, until
from ._models import Shared
from ._modes import Handle, M, Scope, operation
from ._runtime import log, runtime


class RateLimit(Scope[M, None]):
    """So many turns in a period. A `with` block starts when its turn has come."""

    def __init__(
        self, transport: Transport, mode: type[M], name: str, terms: str, wait: Duration
    ) -> None:
        super().__init__(transport, mode)
        self.name = name
        self._path = f"/v1/rate-limits/{segment('name', name)}/acquire"
        self._terms, self._wait = terms, seconds("wait", wait)

    @operation
    async def acquire(self) -> None:
        """Waits for a turn. Raises `Held` if the next is further off than the wait."""
        await self._enter()

    async def _enter(self) -> None:
        request = Request("POST", self._path, self._terms)
        await self._io(await_turn(request, until("wait", self._wait), self._transport.send))


async def share(
    handle: Handle[Any], name: str, function: Callable[[], Any], terms: str, wait: Duration
) -> Shared:
    path = f"/v1/shared-calls/{segment('name', name)}"
    streams: list[Events] = []

    async def ask(request: Request) -> tuple[str, Any]:
        events, event, data = await first_event(handle._transport, request, "answer", "granted")
        streams.append(events)
        return event, data

    def close() -> None:
        for events in streams:
            events.close()

    try:
        request = Request("POST", f"{path}/hold", terms)
        event, data = await handle._io(await_turn(request, until("wait", wait), ask))
        if event == "answer":
            return Shared(read(data, "value"), hit=True)
        answer = content("value", await handle._mode._resolve(function()))
        try:
            body = members(answer, fence=data["fence"])
            await handle._send(Request("POST", f"{path}/answer", body))
        except FencepostError as error:
            # The call was made, so its answer is worth having even if it can't be shared.
            log.warning("cannot share the answer of %r: %s", name, error)
        # Read back, so that the caller sees what a hit would.
        return Shared(read(json.loads(f"{{{answer}}}"), "value"), hit=False)
    finally:
        runtime().post(close)
