"""Runs a step's effect between its two requests."""

import asyncio
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from ._arity import takes
from ._content import content, describe, members, read, segment
from ._errors import InvalidInput, TooLarge
from ._http.transport import Request
from ._http.waits import await_turn, until
from ._modes import Handle
from ._run.child import Child, encode
from ._verdicts import GiveUp, Parked, in_effect

if TYPE_CHECKING:
    from ._owner import Owner

Turn = Future["_Call | None"]
"""Ends with a call of a step, and holds that call if it was left unfinished."""


class Effect:
    """What a step's function is given."""

    def __init__(self, idempotency_key: str) -> None:
        self.idempotency_key = idempotency_key
        """For the outside service. It is the same in every attempt of this step of this task."""
        self._not_done = False

    def not_done(self) -> None:
        """Vouches that the error about to be raised left the outside world unchanged."""
        self._not_done = True


class Steps:
    """The steps of one attempt. Calls of one name take turns, across threads and loops."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[str, Turn] = {}

    async def run(
        self,
        owner: "Owner[Any]",
        name: str,
        function: Callable[..., Any],
        input: Any,
        unsafe: bool,
        undo: Child | None,
    ) -> Any:
        path = f"{owner._path}/steps/{segment('name', name)}"
        undoing = "" if undo is None else f'"undo":{encode("undo", undo)}'
        terms = members(content("input", input), undoing, unsafe_to_repeat=unsafe)
        wants_effect = takes(function, 0, "effect")
        call = _Call(owner, path, owner.fence, owner._patience())
        mine = Turn()
        with self._lock:
            before, self._latest[name] = self._latest.get(name), mine
        if before:
            try:
                unfinished = await owner._io(_end_of(before))
            except BaseException:
                before.add_done_callback(lambda ended: mine.set_result(ended.result()))
                raise
            call = unfinished or call
        try:
            return await call.run(terms, function if wants_effect else lambda _: function())
        finally:
            with self._lock:
                if self._latest[name] is mine and call.finished:
                    del self._latest[name]
            mine.set_result(None if call.finished else call)


async def _end_of(turn: Turn) -> "_Call | None":
    return await asyncio.shield(asyncio.wrap_future(turn))


class _Call:
    """One call of a step. If it is interrupted, the next caller of that name carries it on."""

    def __init__(self, handle: Handle[Any], path: str, fence: int, patience: float) -> None:
        self._handle, self._path, self._patience = handle, path, patience
        self._fence, self._id = fence, secrets.token_hex(16)
        self._owed: Request | None = None
        self.finished = False

    async def run(self, terms: str, function: Callable[[Effect], Any]) -> Any:
        if self._owed:
            await self._pay()
            self._id, self.finished = secrets.token_hex(16), False
        # If only `begin` was interrupted, this repeats it under the same id.
        begin, send = self._request("begin", terms), self._handle._transport.send
        begun = await self._handle._io(await_turn(begin, until("wait", self._patience), send))
        if begun["recorded"]:
            self.finished = True
            return read(begun, "result")

        effect = Effect(begun["idempotency_key"])
        self._owe_failure("the call was interrupted")
        try:
            value = await self._apply(function, effect)
        except Exception as error:
            self._owe_failure(describe(error), not_done=effect._not_done)
            await self._pay()
            raise
        try:
            self._owed = self._request("complete", content("result", value))
            # The first run returns the record too, so that it sees what a replay would.
            return read(await self._pay(), "result")
        except (InvalidInput, TooLarge) as error:
            self._owe_failure(reason := f"bad step result: {error}")
            await self._pay()
            raise GiveUp(reason) from error

    async def _apply(self, function: Callable[[Effect], Any], effect: Effect) -> Any:
        try:
            return await self._handle._mode._resolve(function(effect))
        except Parked as unwinding:  # From a thread that the effect started.
            raise in_effect("wait") from unwinding

    def _request(self, verb: str, body: str) -> Request:
        body = members(body, fence=self._fence, call_id=self._id)
        return Request("POST", f"{self._path}/{verb}", body, retry_for=self._patience)

    def _owe_failure(self, reason: str, *, not_done: bool = False) -> None:
        self._owed = self._request("fail", members(error=reason, not_done=not_done))

    async def _pay(self) -> Any:
        reply = self._owed and await self._handle._send(self._owed)
        self._owed, self.finished = None, True
        return reply
