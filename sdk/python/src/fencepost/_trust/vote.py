"""The terms of a vote."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._duration import Duration, spell
from .._errors import invalid


@dataclass(frozen=True)
class Vote:
    """Asks so many distinct agents, 1 to 64, or `tolerating` f faulty ones, 3f + 1."""

    voters: int | None = None
    _: KW_ONLY
    tolerating: int | None = None
    threshold: int | None = None
    """How many must give the same answer: more than half. Default: more than two thirds."""
    distinct_families: bool = False
    """Whether one declared model family counts once."""
    commit_within: Duration | None = None
    """How long the last voters are waited for, when enough others have committed."""


def spell_vote(vote: Vote) -> dict[str, Any]:
    if not isinstance(vote, Vote):
        raise invalid("vote", f"takes Vote(voters) or Vote(tolerating=faulty), not {vote!r}")
    terms = vars(vote) | {"commit_within": spell("commit_within", vote.commit_within)}
    return {name: value for name, value in terms.items() if value is not None}
