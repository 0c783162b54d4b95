"""What the holder of a task's fence can do in its run."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from .._checkpoints import Checkpoints, stored
from .._content import NOTHING, json_only, listed, members, segment
from .._duration import Duration, spell
from .._errors import WrongState
from .._http.transport import Request
from .._models import Checkpoint
from .._modes import M, operation
from .._trust.inputs import NewInput, result_as_input
from .child import Child, encode
from .children import Children
from .questions import Pending, QuestionHandle

_SLOWEST_TASKS_PER_SECOND = 50


class Member(Checkpoints[M]):
    """A task in its run. A call that has to wait parks a handler, and else raises `MustWait`."""

    @operation
    async def spawn(self, name: str, children: Iterable[Child]) -> Children[M]:
        """Starts children, and does not wait. A later call with this name finds the same ones."""
        return await self._spawn(name, children)

    @operation
    async def call(self, name: str, child: Child) -> Any:
        """Spawns one child, and waits for its result."""
        return await Children.any(await self._spawn(name, [child]))

    @operation
    async def reject_child(self, child: str, reason: str) -> Children[M]:
        """Has the child with this id done again by a new one, whose `hop` says why."""
        spawn = await self._call("reject-child", members(child=child, reason=reason))
        return Children(self, spawn)

    def input_from(self, name: str, task: str) -> NewInput:
        """The result of the task with this id, such as a child, as an input for another."""
        return result_as_input(name, task)

    @operation
    async def sleep(self, name: str, duration: Duration) -> None:
        """Parks the task until `duration` after the first call with this name."""
        body = members(duration=spell("duration", duration))
        await self._call(f"sleeps/{segment('name', name)}", body)

    @operation
    async def ask(
        self,
        name: str,
        prompt: str,
        *,
        details: Any = NOTHING,
        options: Iterable[Any] | None = None,
        default: Any = NOTHING,
        deadline: Duration | None = None,
        to: str | None = None,
        approval: bool = False,
    ) -> Pending[M]:
        """Asks the parent, or `to`: `"person"` or an ancestor's id. It does not wait.

        With other content under the same name it is a new question, which no earlier answer covers.
        """
        terms = members(
            json_only("details", details),
            json_only("default", default),
            prompt=prompt,
            options=listed("options", options),
            deadline=spell("deadline", deadline),
            to=to,
            approval=approval or None,
        )
        route = f"questions/{segment('name', name)}"
        asked = await self._call(route, terms)
        return Pending(self, asked["id"], partial(self._call, route, f'{terms},"await":true'))

    @operation
    async def approve(
        self, name: str, prompt: str, action: Any, *, deadline: Duration | None = None
    ) -> bool:
        """Waits for a person to allow exactly `action`. At the deadline the answer is `False`."""
        ask = Member.ask(self, name, prompt, details=action, deadline=deadline, approval=True)
        return (await Pending.answer(await ask)).value is True

    @operation
    async def answer(self, question: str, answer: Any) -> None:
        """Answers the question with this id, which `Children.next` has brought."""
        request = self._request("answer", members(json_only("answer", answer), question=question))
        handle = QuestionHandle(self._transport, self._mode, question)
        await handle._answer(request, self._send_or_park, answer, self.id)

    @operation
    async def pass_up(self, question: str) -> None:
        """Passes such a question to this task's parent, or if it has none, to a person."""
        request = self._request("pass-up", members(question=question))
        try:
            await self._send_or_park(request)
        except WrongState:
            if not request.doubtful:
                raise

    @operation
    async def charge(self, name: str, unit: str, amount: int) -> None:
        """Takes from the run's budget, once for each name. Call it before spending.

        With no room, it raises `BudgetSpent`, or waits for a person to raise the limit.
        """
        await self._call(f"charges/{segment('name', name)}", members(unit=unit, amount=amount))

    @operation
    async def refund(self, name: str, amount: int) -> None:
        """Gives back the unused part of the charge with this name, once."""
        await self._call(f"charges/{segment('name', name)}/refund", members(amount=amount))

    @operation
    async def advance(self, progress: int) -> None:
        """Declares how far the whole run has come. Only a new height counts; see `flat_after`."""
        await self._call("advance", members(progress=progress))

    async def _spawn(self, name: str, children: Iterable[Child]) -> Children[M]:
        given = [children] if isinstance(children, Child) else children
        items = [encode("children", child) for child in given]
        route, body = f"children/{segment('name', name)}", f'"children":[{",".join(items)}]'
        return Children(self, await self._call(route, body, tasks=len(items)))

    def _handoff(self, to: Child, reason: str, checkpoint: Checkpoint | None) -> Request:
        saved = checkpoint and stored(checkpoint)
        body = members(f'"to":{encode("to", to)}', reason=reason, checkpoint=saved)
        return self._request("handoff", body)

    def _request(self, route: str, body: str) -> Request:
        body = members(body, fence=self._fence)
        return Request("POST", f"{self._path}/{route}", body, retry_for=self._patience())

    async def _call(self, route: str, body: str, tasks: int = 0) -> Any:
        request = self._request(route, body)
        request.work_time = tasks / _SLOWEST_TASKS_PER_SECOND
        return await self._send_or_park(request)

    async def _send_or_park(self, request: Request) -> Any:
        return await self._send(request)
