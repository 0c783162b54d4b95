"""A question, as the task that asked it and as a person see it."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from .._content import json_only, members, read, segment
from .._errors import WrongState
from .._http.transport import Request, Transport
from .._models import parse
from .._modes import Handle, M, operation
from .._trust.inputs import Signer
from .models import Answer, Question


class Pending(Handle[M]):
    """A question that has been asked. Several can be open at once."""

    def __init__(self, asker: Handle[M], id: str, wait: Callable[[], Awaitable[Any]]) -> None:
        super().__init__(asker._transport, asker._mode)
        self.id = id
        self._wait = wait

    @operation
    async def answer(self) -> Answer:
        """Parks the task until there is an answer. Raises `ChildFailed` if it closes with none."""
        reply = await self._wait()
        signer = parse(Signer, reply["signer"]) if reply.get("signer") else None
        return Answer(read(reply, "answer"), reply["answerer"], reply.get("by"), signer)


class QuestionHandle(Handle[M]):
    """A question, an approval or an escalation, by its id."""

    def __init__(self, transport: Transport, mode: type[M], id: str) -> None:
        super().__init__(transport, mode)
        self.id = id
        self._path = f"/v1/questions/{segment('id', id)}"

    @operation
    async def status(self) -> Question:
        """The question as it stands."""
        return await self._status()

    @operation
    async def answer(self, answer: Any, by: str) -> Question:
        """Answers as the person named `by`. Raises `WrongState` if the question is closed."""
        body = members(json_only("answer", answer), by=by)
        request = Request("POST", f"{self._path}/answer", body)
        return await self._answer(request, self._send, answer, by) or await self._status()

    async def _status(self) -> Question:
        return parse(Question, await self._send(Request("GET", self._path)))

    async def _answer(
        self, request: Request, send: Callable[[Request], Awaitable[Any]], answer: Any, by: str
    ) -> Question | None:
        try:
            reply = await send(request)
        except WrongState:
            # It may have been closed by a try of this very request, whose reply was lost.
            if request.doubtful:
                now = await self._status()
                if (now.answered_by, now.answer) == (by, json.loads(json.dumps(answer))):
                    return now
            raise
        return parse(Question, reply) if reply else None
