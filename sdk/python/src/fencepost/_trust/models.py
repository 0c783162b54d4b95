"""What the sidecar reports about agents, policies and votes."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal


@dataclass(frozen=True)
class Trust:
    """Whom the namespace trusts. `key` and `agent` are who the sidecar signs as."""

    signatures_required: bool
    administrator: str | None
    serial: int
    key: str | None
    agent: str | None


@dataclass(frozen=True)
class AgentKey:
    """A key. What it signs from `until` does not count, and if it is `revoked`, nothing does."""

    key: str
    added_at: datetime
    until: datetime | None
    revoked: bool


@dataclass(frozen=True)
class Agent:
    """A registered agent. It is `active` if it has a key that can sign now."""

    name: str
    family: str | None
    administrator: bool
    active: bool
    keys: list[AgentKey]


@dataclass(frozen=True)
class Policy:
    """What holds for the subjects that match a pattern. `None` is a setting that it lacks."""

    subject: str
    submit: list[str] | None
    serve: list[str] | None
    payload_schema: Any
    result_schema: Any
    verifier: str | None


@dataclass(frozen=True)
class SetAside:
    """An unsigned, forged or unauthorised record that was not acted on."""

    key: str
    revision: int
    at: datetime
    reason: str
    size: int


@dataclass(frozen=True)
class Answers:
    """The voters that agree on one answer."""

    answer: Any
    agents: list[str]


@dataclass(frozen=True)
class Ballot:
    """One voter's part. It has no `agent` until one has committed."""

    task: str
    agent: str | None
    family: str | None
    answer: Any
    counted: bool


@dataclass(frozen=True)
class Evidence:
    """A signed result, with all that is needed to check it without a broker."""

    task: str
    incarnation: str
    result: Any
    key: str
    signature: str


@dataclass(frozen=True)
class Caught:
    """An agent that signed two things which cannot both be its answer."""

    agent: str
    fault: Literal["equivocated", "broke_commitment"]
    proof: list[Evidence]


@dataclass(frozen=True)
class Votes:
    """A vote at one moment. `answers` has the most common first, once all have committed."""

    id: str
    subject: str
    voters: int
    threshold: int
    distinct_families: bool
    outcome: Literal["committing", "revealing", "decided", "no_quorum", "stopped"]
    answers: list[Answers]
    ballots: list[Ballot]
    caught: list[Caught]
