"""The checker's public face, and how it calls the user's functions and commands."""

import asyncio
import copy
import inspect
import json
import os
import pprint
import time
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from .._arity import takes
from .._content import checked, describe
from .._duration import Duration, seconds
from .._errors import invalid
from . import commands
from .commands import Command, CommandFailed
from .report import Obstacle, Report
from .runners import Killed, in_process, in_task, in_thread
from .scenarios import Ending, Plan, Scenarios

_RESULT_MIB = 64
_STATE_MIB = 1


@dataclass(frozen=True)
class TestAttempt:
    """What a handler under test is told of its attempt."""

    __test__ = False  # Tells pytest that this is no test.

    id: str
    """The same in every run."""
    subject: str
    number: int
    """Which attempt this is, from 1 after each reset."""
    fence: int


@dataclass(frozen=True)
class Idempotency:
    """Runs a handler once, twice, concurrently, and killed part-way then again, each from a reset
    state, and compares what an observer sees. Each of the three is a function, an `async def`
    function or a command.
    """

    handler: Callable[..., Any] | Command
    """A function takes the payload, and optionally a `TestAttempt`."""
    _: KW_ONLY
    reset: Callable[[], Any] | Command
    observe: Callable[[], Any] | Command
    """A function returns text, or any value with a steady `repr`."""
    payload: Any = None
    id: str = "check.idempotent." + "a" * 32
    processes: bool = False
    """Runs each attempt of a function in a forked process, and kills it with SIGKILL."""
    timeout: Duration = 30
    ignore_races_under: Duration | None = None
    """By default 20 ms, or none for an `async def` handler in this process."""
    kills: int = 8
    """At how many moments a command is killed."""
    cwd: str | os.PathLike[str] | None = None
    """Where commands run."""

    def check(self) -> Report:
        """Runs the scenarios."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise RuntimeError("an event loop is running: use check_async or assert_holds_async")
        return asyncio.run(self.check_async())

    async def check_async(self) -> Report:
        """Runs the scenarios on the caller's event loop."""
        return await Scenarios(_Subject(self)).run()

    def assert_holds(self) -> Report:
        """Raises `AssertionError` with the report unless the handler is idempotent."""
        return _asserted(self.check())

    async def assert_holds_async(self) -> Report:
        """`assert_holds`, on the caller's event loop."""
        return _asserted(await self.check_async())


def _asserted(report: Report) -> Report:
    if not report.passed:
        raise AssertionError(f"\n{report}")
    return report


class _Subject:
    def __init__(self, given: Idempotency) -> None:
        for field in "handler", "reset", "observe":
            value = getattr(given, field)
            if not (callable(value) or (value and isinstance(value, str | list | tuple))):
                raise invalid(field, f"must be a function or a command, not {value!r}")
        if not isinstance(given.kills, int) or not 1 <= given.kills <= 1000:
            raise invalid("kills", f"must be from 1 to 1000, not {given.kills!r}")
        self._given, handler = given, given.handler
        self._timeout = seconds("timeout", given.timeout)
        self._wants_attempt = callable(handler) and takes(handler, 1, "attempt")
        self._in_task = inspect.iscoroutinefunction(handler) and not given.processes
        self._stdin = given.payload
        if not callable(handler) and not isinstance(given.payload, bytes):
            text = json.dumps(
                checked("payload", given.payload), ensure_ascii=False, separators=(",", ":")
            )
            self._stdin = text.encode()
        narrowest = given.ignore_races_under
        default = 0 if self._in_task else 0.02
        self.narrowest = default if narrowest is None else seconds("ignore_races_under", narrowest)
        self.timed_kills = 0 if callable(handler) else given.kills
        self.step = "await" if self._in_task else "line"
        self._overdue = f"did not end within the timeout of {self._timeout:g}s"

    async def reset(self) -> None:
        reset = self._given.reset
        await self._bounded("the reset", _call(reset) if callable(reset) else self._succeed(reset))

    async def look(self) -> str:
        observe = self._given.observe
        seeing = _call(observe) if callable(observe) else self._state(observe)
        state = await self._bounded("the observer", seeing)
        return state if isinstance(state, str) else pprint.pformat(state, width=60) + "\n"

    async def attempt(self, number: int, kill: Plan | None = None) -> Ending:
        start = time.monotonic()
        timed = kill if kill and kill.kind == "time" else None

        async def run() -> Ending:
            try:
                steps = await self._handle(number, int(kill.at) if kill and not timed else None)
            except Killed:
                return Ending("killed")
            except (Exception, SystemExit) as error:
                return Ending("failed", f"failed: {_cause(error)}")
            return Ending("done", seconds=time.monotonic() - start, steps=steps)

        try:
            return await asyncio.wait_for(run(), timed.at if timed else self._timeout)
        except asyncio.TimeoutError:
            return Ending("killed") if timed else Ending("hung", self._overdue)

    async def _handle(self, number: int, kill_at: int | None) -> int:
        handler, id = self._given.handler, self._given.id
        attempt = TestAttempt(id, id.rpartition(".")[0], number, number)
        if not callable(handler):
            env = {"TASK_ID": id, "SUBJECT": attempt.subject, "ATTEMPT": number, "FENCE": number}
            named = {f"FENCEPOST_{name}": str(value) for name, value in env.items()}
            await self._succeed(handler, named, self._stdin)
            return 0
        arguments = [copy.deepcopy(self._given.payload), attempt][: 1 + self._wants_attempt]
        call = partial(handler, *arguments)
        if self._in_task:
            return await in_task(call, kill_at)
        home = getattr(getattr(inspect.unwrap(handler), "__code__", None), "co_filename", None)
        return await (in_process if self._given.processes else in_thread)(call, kill_at, home)

    async def _succeed(
        self, command: Command, env: dict[str, str] | None = None, stdin: bytes = b""
    ) -> None:
        ran = await commands.run(command, self._given.cwd, env or {}, stdin, _RESULT_MIB)
        if ran.status:
            raise ran.failure()

    async def _state(self, command: Command) -> str:
        """A failure is part of the state: `cat` fails until the handler has made its file."""
        ran = await commands.run(command, self._given.cwd, {}, b"", _STATE_MIB)
        if not 0 <= ran.status < 126:
            raise ran.failure()
        status = f"(the observer's exit status: {ran.status})\n" if ran.status else ""
        return ran.stdout.decode(errors="backslashreplace") + status

    async def _bounded(self, who: str, call: Awaitable[Any]) -> Any:
        try:
            return await asyncio.wait_for(call, self._timeout)
        except asyncio.TimeoutError:
            raise Obstacle(f"{who} {self._overdue}") from None
        except Exception as error:
            raise Obstacle(f"{who} failed: {_cause(error)}") from None


async def _call(function: Callable[[], Any]) -> Any:
    """A plain function runs on the test's thread, where its connections were made."""
    result = function()
    return await result if inspect.isawaitable(result) else result


def _cause(error: BaseException) -> str:
    return str(error) if isinstance(error, CommandFailed) else describe(error)
