"""Which trials are run, and which of their differences count. It mirrors the Rust client's."""

import asyncio
from dataclasses import dataclass
from typing import Literal, Protocol

from .report import Obstacle, Outcome, Report, Scenario, diff

_STRICT_ROUNDS = 5
_REPEATS = 3
_STEPS = 64
_RETRY_PAUSE = 0.05


@dataclass(frozen=True)
class Plan:
    kind: Literal["twice", "overlap", "step", "time"]
    at: float = 0
    """The gap between two starts, or the step or time of the kill."""


@dataclass(frozen=True)
class Ending:
    kind: Literal["done", "killed", "failed", "hung"]
    why: str = ""
    seconds: float = 0
    steps: int = 0


class Subject(Protocol):
    """What is checked."""

    narrowest: float
    timed_kills: int
    """Zero if it is killed at steps."""
    step: str

    async def reset(self) -> None: ...
    async def look(self) -> str: ...
    async def attempt(self, number: int, kill: Plan | None = None) -> Ending: ...


@dataclass(frozen=True)
class _Trial:
    state: str
    failure: str
    setback: str
    endings: list[str]


class Scenarios:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._before = self._after = ""

    async def run(self) -> Report:
        report = Report()
        try:
            seconds, steps = await self._baseline(report)
            narrowest, timed = self._subject.narrowest, self._subject.timed_kills
            gaps = [0, narrowest] if narrowest else [0.0] * _STRICT_ROUNDS
            gaps += [seconds / 2] if seconds / 2 > narrowest else []
            count = min(steps, _STEPS)
            kills = [Plan("step", nth * steps // count) for nth in range(1, count + 1)]
            kills += [Plan("time", seconds * (nth + 0.5) / timed) for nth in range(timed)]
            overlaps = [Plan("overlap", gap) for gap in gaps]
            for name, plans in (
                ("twice", [Plan("twice")]),
                ("concurrent", overlaps),
                ("killed", kills),
            ):
                report.scenarios.append(await self._scenario(name, plans))
        except Obstacle as obstacle:
            report.reason, report.diff = obstacle.reason, obstacle.diff
        return report

    async def _baseline(self, report: Report) -> tuple[float, int]:
        await self._subject.reset()
        self._before = await self._subject.look()
        first = await self._once()
        report.baseline = self._after = await self._subject.look()
        if self._after == self._before:
            raise Obstacle(
                "the observer saw no effect: the state is the same before and after the handler; "
                "observe what the handler changes, and reset it"
            )
        await self._restore()
        second = await self._once()
        if changes := diff(self._after, await self._subject.look()):
            raise Obstacle(
                "two single runs left different states; keep times and random values out of what "
                "is observed, and reset all that the handler reads",
                changes,
            )
        return min(first.seconds, second.seconds), max(first.steps, second.steps)

    async def _once(self) -> Ending:
        ending = await self._subject.attempt(1)
        if ending.why:
            raise Obstacle(f"run once from a reset state, the handler {ending.why}")
        return ending

    async def _restore(self) -> None:
        await self._subject.reset()
        if changes := diff(self._before, await self._subject.look()):
            why = "the reset did not bring the state back; it must undo all that the handler does"
            raise Obstacle(why, changes)

    async def _trial(self, plan: Plan) -> _Trial:
        await self._restore()
        attempt = self._subject.attempt

        async def later() -> Ending:
            if plan.at:
                await asyncio.sleep(plan.at)
            return await attempt(2)

        if plan.kind == "overlap":
            endings = list(await asyncio.gather(attempt(1), later()))
        else:
            endings = [await attempt(1, None if plan.kind == "twice" else plan), await attempt(2)]
        # A lock may rightly turn an attempt away, and a worker would then try again.
        if endings[1].kind == "failed" and plan.kind != "twice":
            await asyncio.sleep(_RETRY_PAUSE)
            endings.append(await attempt(3))
        kinds: list[str] = [each.kind for each in endings]
        whys = [each.why and f"attempt {n} {each.why}" for n, each in enumerate(endings, 1)]
        failure = whys[kinds.index("hung") if "hung" in kinds else -1]
        return _Trial(await self._subject.look(), failure, next(filter(None, whys), ""), kinds)

    def _matches(self, trial: _Trial) -> bool:
        return not trial.failure and trial.state == self._after

    async def _scenario(self, name: str, plans: list[Plan]) -> Scenario:
        warning, setback, kills = None, "", 0
        for plan in plans:
            trial = await self._trial(plan)
            kills += "killed" in trial.endings
            if self._matches(trial):
                setback = setback or trial.setback
            elif "hung" in trial.endings or await self._counts(plan):
                return self._finding(name, "failed" if trial.failure else "differs", plan, trial)
            else:
                warning = warning or self._finding(name, "warning", plan, trial)
        if name == "killed" and not kills:
            return warning or Scenario(name, "skipped", "it ended before it could be killed")
        detail = {
            "twice": self._describe(Plan("twice")),
            "concurrent": f"{len(plans)} pairs of runs",
            "killed": f"cut short in {kills} of {len(plans)} trials",
        }[name]
        detail += setback and f"; another attempt made good that {setback}"
        return warning or Scenario(name, "same", detail)

    async def _counts(self, plan: Plan) -> bool:
        """Whether a difference that the plan has just shown is wide enough, and repeats."""
        half = self._subject.narrowest / 2
        if not half or plan.kind in ("twice", "step"):
            return True
        # A window that is wide enough holds one of these moments too.
        moments = [plan.at + half, plan.at - half] if plan.kind == "time" else [plan.at]
        for moment in (each for each in moments if each > 0):
            seen: list[bool] = []
            while seen.count(True) < _REPEATS:
                seen.append(self._matches(await self._trial(Plan(plan.kind, moment))))
                if seen.count(False) == _REPEATS:
                    return True
        return False

    def _finding(self, name: str, outcome: Outcome, plan: Plan, trial: _Trial) -> Scenario:
        detail = f"{self._describe(plan)}: {trial.failure}".removesuffix(": ")
        return Scenario(name, outcome, detail, diff(self._after, trial.state))

    def _describe(self, plan: Plan) -> str:
        time = f"{plan.at * 1000:.0f}ms"
        return {
            "twice": "run again after it had finished",
            "overlap": f"two runs started {time} apart" if plan.at else "two runs started together",
            "step": f"killed at {self._subject.step} {plan.at} of its run, then run again",
            "time": f"killed after {time}, then run again",
        }[plan.kind]
