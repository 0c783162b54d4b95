"""What a check found."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, TypeAlias

Outcome: TypeAlias = Literal["same", "differs", "failed", "warning", "skipped"]

_LINES = 40
_CHARACTERS = 160
# difflib is quadratic, so it gets only this many lines from the first difference on.
_COMPARED = 1000


@dataclass(frozen=True)
class Scenario:
    """One way of running the handler more than once."""

    name: str
    """`twice`, `concurrent` or `killed`."""
    outcome: Outcome
    detail: str
    diff: list[str] = field(default_factory=list)
    """Lines that start with `-` (only in the baseline), `+` (only here) or a space."""


@dataclass
class Report:
    """What `Idempotency` found. `str` writes it for people."""

    reason: str | None = None
    """Why the check could not be finished."""
    diff: list[str] = field(default_factory=list)
    """The difference that `reason` speaks of, if it speaks of one."""
    baseline: str | None = None
    """The state after a single run."""
    scenarios: list[Scenario] = field(default_factory=list)

    @property
    def verdict(self) -> Literal["idempotent", "not_idempotent", "inconclusive"]:
        if any(each.outcome in ("differs", "failed") for each in self.scenarios):
            return "not_idempotent"
        return "inconclusive" if self.reason else "idempotent"

    @property
    def passed(self) -> bool:
        return self.verdict == "idempotent"

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        entries = [(f"{s.name:<12}{s.outcome:<9}{s.detail}", s.diff) for s in self.scenarios]
        entries += [(self.reason, self.diff)] if self.reason else []
        lines = []
        for heading, changes in entries:
            lines += [heading, *(f"    {line}" for line in changes)]
        lines.append(self.verdict.replace("_", " "))
        if self.passed and any(each.outcome == "warning" for each in self.scenarios):
            lines[-1] += ", but for a race too narrow to count"
        return "\n".join(
            "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
            for line in lines
        )


class Obstacle(Exception):
    """What keeps a check from going on."""

    def __init__(self, reason: str, changes: list[str] | None = None) -> None:
        self.reason, self.diff = reason, changes or []


def diff(old: str, new: str) -> list[str]:
    """Empty only if the texts are equal."""
    alike = _alike(old, new)
    focus = alike - old.rfind("\n", 0, alike) - 1
    start = max(old.count("\n", 0, alike) - 2, 0)
    left, right = (_lines(text)[start:] for text in (old, new))
    tail = max(_alike(left[::-1], right[::-1]) - 4, 0)
    left, right = (lines[: min(len(lines) - tail, _COMPARED)] for lines in (left, right))
    changes = list(islice(difflib.unified_diff(left, right, n=2), 3, 4 + _LINES))
    more = ["  (and more)"] if len(changes) > _LINES else []
    return [_show(line[0], line[1:], focus) for line in changes[:_LINES]] + more


def _alike(left: Sequence[str], right: Sequence[str]) -> int:
    unlike = (n for n, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(unlike, min(len(left), len(right)))


def _lines(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    return [f"{line}\n" for line in whole] + ([rest] if rest else [])


def _show(sign: str, line: str, focus: int) -> str:
    if sign == "@":
        return "  (equal lines)"
    text = line.removesuffix("\n")
    excess = max(len(text) - _CHARACTERS, 0)
    skipped = min(max(focus - _CHARACTERS // 2, 0), excess)
    part = "…" * (skipped > 0) + text[skipped : skipped + _CHARACTERS] + "…" * (skipped < excess)
    return f"{sign} {part}" + " (no line end)" * (sign != " " and text == line)
