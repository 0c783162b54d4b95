import asyncio
import itertools
import threading
import time

import pytest

from fencepost import InvalidInput
from fencepost.testing import Idempotency


def outcomes(report):
    return " ".join(scenario.outcome for scenario in report.scenarios)


def in_memory(handler, rows, *others, **options):
    def reset():
        for each in rows, *others:
            each.clear()

    return Idempotency(handler, reset=reset, observe=lambda: rows, payload="x", **options)


def test_functions():
    rows, lock = [], threading.Lock()

    def append(payload, attempt):
        rows.append((payload, attempt.number, attempt.fence))

    def ensure(payload):
        with lock:
            if payload not in rows:
                rows.append(payload)

    def races(payload):
        if payload not in rows:
            time.sleep(0.2)
            rows.append(payload)

    with pytest.raises(AssertionError, match=r"(?s)twice +differs.*\+ .*\('x', 2, 2\)"):
        in_memory(append, rows).assert_holds()
    assert outcomes(in_memory(ensure, rows).assert_holds()) == "same same same"
    assert outcomes(in_memory(races, rows).check()) == "same differs same"


def test_coroutines_on_the_callers_loop():
    rows, marks = [], set()

    async def races(payload):
        if payload not in rows:
            await asyncio.sleep(0)
            rows.append(payload)

    async def marks_first(payload, attempt):
        if attempt.id not in marks:
            marks.add(attempt.id)
            await asyncio.sleep(0.001)
            rows.append(payload)

    async def main():
        assert outcomes(await in_memory(races, rows).check_async()) == "same differs same"
        with pytest.raises(AssertionError, match=r"killed +differs +killed at await 1"):
            await in_memory(marks_first, rows, marks).assert_holds_async()
        with pytest.raises(RuntimeError, match="check_async"):
            in_memory(races, rows).check()

    asyncio.run(main())


def test_only_a_real_kill_skips_the_cleanup(tmp_path):
    def handler(_):
        (tmp_path / "lock").mkdir()
        try:
            (tmp_path / "f").write_text("x")
        finally:
            (tmp_path / "lock").rmdir()

    given = {"reset": "rm -rf f lock", "observe": ["cat", "f"], "cwd": tmp_path}
    Idempotency(handler, **given).assert_holds()
    killed = Idempotency(handler, processes=True, **given).check().scenarios[2]
    assert (killed.outcome, "attempt 3 failed: FileExistsError" in killed.detail) == ("failed", 1)


def test_commands(tmp_path):
    def check(script, **options):
        given = {"reset": "rm -rf f mark", "observe": "cat f", "cwd": tmp_path, "kills": 1}
        return Idempotency(script, payload=[1], **given | options).check()

    appends = check("echo $(cat) $FENCEPOST_FENCE >> f")
    assert (bool(appends), appends.scenarios[0].diff) == (False, ["  [1] 1", "+ [1] 2"])
    assert check("grep -qsx x f || echo x >> f").passed
    marks_first = check("mkdir mark || exit 0; (sleep 0.3; echo x >> f)")
    assert outcomes(marks_first) == "same same differs"
    assert "more than 1 MiB" in check("true", observe="yes").reason
    assert "handler failed: exit status 3: no" in check("echo no >&2; exit 3").reason


def test_a_check_that_can_tell_nothing_does_not_pass():
    rows, counter, never = [], itertools.count(), threading.Event()
    for check, reason in [
        (Idempotency(rows.append, reset=list, observe=lambda: rows), "not bring the state back"),
        (in_memory(lambda _: rows.append(next(counter)), rows), "two single runs"),
        (in_memory(lambda _: None, rows), "saw no effect"),
        (in_memory(lambda _: 1 / 0, rows), "handler failed: ZeroDivisionError"),
        (in_memory(lambda _: never.wait(), rows, timeout="200ms"), "timeout of 0.2s"),
        (Idempotency(rows.append, reset=list, observe=lambda: 1 / 0), "observer failed"),
    ]:
        report = check.check()
        assert (report.verdict, reason in str(report)) == ("inconclusive", True), report
    never.set()
    with pytest.raises(InvalidInput, match="reset must be a function or a command"):
        Idempotency(rows.append, reset=None, observe=list).check()
