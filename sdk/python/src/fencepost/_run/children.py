"""Waits for a spawn's children."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from .._content import members, segment, sendable
from .._errors import ChildFailed
from .._models import parse
from .._modes import Handle, M, operation
from .._trust.review import Checked, objection, require_function
from .models import ChildEnd, Question

if TYPE_CHECKING:
    from .member import Member

Need: TypeAlias = Literal["all", "ended"] | int
"""What a join waits for: every success, every end of any kind, or so many successes."""


class Children(Handle[M]):
    """The children of one spawn. A wait for them parks the task, and later replays its answer."""

    def __init__(self, parent: "Member[M]", spawn: Mapping[str, Any]) -> None:
        super().__init__(parent._transport, parent._mode)
        self._parent: Member[M] = parent
        self.name: str = spawn["name"]
        self.ids: list[str] = spawn["ids"]

    @operation
    async def all(self) -> list[Any]:
        """Every result, in order, less those skipped. Raises `ChildFailed` as soon as one fails."""
        return await self._results("all")

    @operation
    async def all_checked(self, check: Callable[[int, Any], Checked]) -> list[Any]:
        """Like `all`, but each result must pass `check(index, result)`.

        A child whose result fails is done again, and told why. After as many rejections as it has
        attempts, this raises `Rejected`. Every result is checked again each time the task resumes.
        """
        require_function(check)
        while True:
            ends, failed = await Children.standing(self), []
            for end in ends:
                if reason := await objection(self._mode, check, end.index, end.result):
                    failed.append((end.id, reason))
            if not failed:
                return [end.result for end in ends]
            for child, reason in failed:
                await Children.send_back(self, child, reason)

    @operation
    async def standing(self) -> list[ChildEnd]:
        """Every child's success, in order, with each that was sent back replaced by its redo."""
        return _ends(await self._call("standing"))

    @operation
    async def send_back(self, child: str, reason: str) -> None:
        """Has a result that `standing` gave done again. The first reason given for it stands."""
        await self._call("send-back", child=child, reason=sendable(reason))

    @operation
    async def any(self) -> Any:
        """The first result. The other children go on, unless you `cancel` them."""
        if not (results := await self._results(1)):
            raise ChildFailed(f"every child of {self.name!r} was skipped")
        return results[0]

    @operation
    async def some(self, count: int) -> list[Any]:
        """The first `count` results. There are fewer only if the rest were skipped."""
        return await self._results(count)

    @operation
    async def join(self, need: Need = "all") -> list[ChildEnd]:
        """The successes that meet the need, or with `"ended"` every child."""
        return _ends(await self._call("join", need=need))

    @operation
    async def next(self, need: Need = "all") -> list[ChildEnd] | Question:
        """Like `join`, but a question from below comes too, until it is answered or passed up."""
        reply = await self._call("join", need=need, questions=True)
        return parse(Question, reply["question"]) if reply.get("question") else _ends(reply)

    @operation
    async def cancel(self) -> None:
        """Cancels those that have not ended, and all that any of them has left running."""
        await self._call("cancel")

    async def _results(self, need: Need) -> list[Any]:
        return [end.result for end in _ends(await self._call("join", need=need))]

    async def _call(self, verb: str, **options: Any) -> Any:
        route = f"children/{segment('name', self.name)}/{verb}"
        return await self._parent._call(route, members(**options), tasks=len(self.ids))


def _ends(reply: Mapping[str, Any]) -> list[ChildEnd]:
    return [parse(ChildEnd, end) for end in reply["children"]]
