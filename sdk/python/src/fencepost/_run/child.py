"""What to delegate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._content import content, members
from .._errors import invalid
from .._options import ChildOptions, JoinOptions, SharedOptions, wire

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Child:
    """A task to spawn, to hand off to, or to undo a step with."""

    def __init__(self, subject: str, payload: Any, **options: Unpack[ChildOptions]) -> None:
        """A task of the parent's own. It is never merged with another, and is cancelled with it."""
        terms = wire(options, ChildOptions)
        self._members = members(content("payload", payload), subject=subject, **terms)

    @classmethod
    def shared(cls, subject: str, payload: Any, **options: Unpack[SharedOptions]) -> Child:
        """A task that all who submit the same share. The parent only waits for it."""
        terms = wire(options, SharedOptions)
        return cls._of(members(content("payload", payload), subject=subject, shared=True, **terms))

    @classmethod
    def join(cls, id: str, **options: Unpack[JoinOptions]) -> Child:
        """Like `shared`, for a task that exists."""
        return cls._of(members(join=id, **wire(options, JoinOptions)))

    @classmethod
    def _of(cls, encoded: str) -> Child:
        child = cls.__new__(cls)
        child._members = encoded
        return child


def encode(field: str, child: Child) -> str:
    if not isinstance(child, Child):
        raise invalid(field, f"takes a Child(subject, payload), not a {type(child).__name__}")
    return f"{{{child._members}}}"
