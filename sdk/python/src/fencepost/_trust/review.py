"""What a verifier, or a check function, says of a result."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

from .._content import sendable
from .._errors import invalid
from .._modes import M

_REASON_BYTES = 1024
"""However it is escaped, a review then fits in the 8 KiB that a verifier may return."""


class Review(dict[str, Any]):
    """What a verifier's handler or a check function returns. `True` or `False` will do too.

    It is plain JSON, so it can be a step's result.
    """

    @classmethod
    def accept(cls) -> "Review":
        """Lets the result count."""
        return cls(accept=True)

    @classmethod
    def reject(cls, reason: str) -> "Review":
        """Has the work done again, and tells the next attempt the first 1 KiB of `reason`."""
        short = sendable(str(reason)).encode()[:_REASON_BYTES].decode(errors="ignore")
        return cls(accept=False, reason=short)


Checked: TypeAlias = Review | bool | Awaitable[Review | bool]


async def objection(mode: type[M], check: Callable[..., Checked], *given: Any) -> str | None:
    """Why `check` rejects what it is given, if it does. What it raises decides nothing."""
    said = await mode._resolve(check(*given))
    review = said if isinstance(said, Mapping) else {"accept": said}
    if not isinstance(review.get("accept"), bool):
        raise invalid("check", f"must return True, False or a Review, not {said!r:.200}")
    if review["accept"]:
        return None
    return sendable(str(review.get("reason") or "it did not pass the check"))


def require_function(check: object) -> None:
    if not callable(check):
        raise invalid("check", f"must be a function, not a {type(check).__name__}")
