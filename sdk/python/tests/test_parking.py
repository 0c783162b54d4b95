"""A wait ends the attempt, whatever the handler's own threads, tasks and `except` clauses do."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from conftest import DEADLINE, eventually
from fencepost import Checkpoint, Child, InvalidInput, Parked, TaskFailed

needs_groups = pytest.mark.skipif(sys.version_info < (3, 11), reason="TaskGroup is new in 3.11")


def parked(client, name):
    """Submits a task, and returns it once it waits."""
    task = client.submit(name, None, attempts=1)
    eventually(lambda: task.status().state not in ("queued", "running"))
    assert (task.status().state, task.status().history) == ("waiting", [])
    return task


def with_async_worker(dev, name, handler, check):
    async def main():
        async with dev.async_client().worker(f"{name}.>", handler, concurrency=4):
            return await asyncio.to_thread(check)

    return asyncio.run(main())


def step_states(task):
    return {step.name: step.state for step in task.steps()}


@pytest.mark.parametrize("then", ["return", "wrap", "go on"])
def test_a_swallowed_wait_still_parks_and_allows_nothing_more(client, name, then, caplog):
    def handler(_, attempt):
        try:
            attempt.approve("pay", "Pay?", 5)
        except BaseException as error:
            if then == "wrap":
                raise RuntimeError("a framework's own error") from error
        if then == "go on":
            with suppress(Parked):
                attempt.step("pay", lambda: "paid")
            attempt.save_checkpoint(Checkpoint("paid"))
        return "paid"

    with client.worker(name, handler):
        task = parked(client, name)
    assert (step_states(task), task.checkpoint(), caplog.text) == ({}, None, "")


def test_except_exception_does_not_see_a_wait_and_leases_are_released(client, name):
    seen = []

    def handler(_, attempt):
        try:
            with client.lease(name, ttl="1h"):
                attempt.sleep("night", "10m")
        except Exception as error:
            seen.append(error)

    with client.worker(name, handler):
        parked(client, name)
        assert (seen, client.lease(name).status().holders) == ([], [])


def test_a_handler_that_never_leaves_is_parked_all_the_same(client, name, monkeypatch):
    monkeypatch.setattr("fencepost._work.agent._GRACE", 0.5)
    free, reasons = threading.Event(), []

    def handler(_, attempt):
        with suppress(Parked):
            attempt.sleep("night", "10m")
        attempt.wait_cancelled(DEADLINE)
        reasons.append(attempt.stop_reason)
        free.wait()

    with client.worker(name, handler):
        parked(client, name)
        eventually(lambda: reasons == ["parked"])
        free.set()


@pytest.mark.parametrize("ending", ["wait", "wait on another thread", "hand off"])
def test_a_step_on_another_thread_finishes_first(client, name, ending):
    began, holders = threading.Event(), []

    def handler(_, attempt):
        def effect():
            began.set()
            # Nothing marks the moment at which a wrong SDK would have gone ahead.
            attempt.wait_cancelled(1)
            holders.extend(client.lease(name).status().holders)

        with client.lease(name, ttl="1h"):
            threading.Thread(target=attempt.step, args=["slow", effect]).start()
            began.wait(DEADLINE)
            if ending == "hand off":
                attempt.hand_off(Child(f"{name}.next", None), "tired")
            if ending == "wait":
                attempt.sleep("night", "10m")
            ThreadPoolExecutor().submit(attempt.sleep, "night", "10m").result()

    with client.worker(name, handler):
        assert step_states(parked(client, name)) == {"slow": "done"}
    assert holders or ending == "wait on another thread"


@needs_groups
def test_a_task_group_cancels_no_step_and_parks(dev, client, name):
    async def handler(_, attempt):
        began = asyncio.Event()

        async def effect():
            began.set()
            await attempt.wait_cancelled(1)
            return await attempt.step("nested", lambda: 1)

        async with asyncio.TaskGroup() as group:
            group.create_task(attempt.step("slow", effect, unsafe_to_repeat=True))
            await began.wait()
            group.create_task(attempt.sleep("night", "10m"))

    task = with_async_worker(dev, name, handler, lambda: parked(client, f"{name}.a"))
    assert step_states(task) == {"slow": "done", "nested": "done"}


@needs_groups
def test_a_failed_child_gives_up_from_inside_a_task_group(dev, client, name):
    async def handler(payload, attempt):
        assert payload == "parent"
        async with asyncio.TaskGroup() as group:
            group.create_task(attempt.call("c", Child(f"{name}.a", "child", attempts=1)))

    task = client.submit(f"{name}.a", "parent", attempts=3)
    ended = with_async_worker(dev, name, handler, lambda: task.wait(DEADLINE))
    assert (ended.state, ended.attempts) == ("failed", 1)
    assert "AssertionError" in ended.error


@pytest.mark.parametrize("swallow", [False, True])
def test_gathered_calls_all_start_before_the_task_parks(dev, client, name, swallow):
    async def handler(_, attempt):
        calls = (attempt.call(f"c{n}", Child(f"{name}-part", n)) for n in range(3))
        return await asyncio.gather(*calls, return_exceptions=swallow)

    def check():
        task = parked(client, f"{name}.a")
        assert len(task.run().nodes) == 4
        with client.worker(f"{name}-part", lambda n: n * 2):
            return task.result(DEADLINE)

    assert with_async_worker(dev, name, handler, check) == [0, 2, 4]


def test_a_branch_that_gather_leaves_behind_gives_up_its_lease(dev, client, name):
    async def handler(_, attempt):
        holding = asyncio.Event()

        async def hold():
            async with dev.async_client().lease(name, ttl="1h"):
                holding.set()
                await asyncio.sleep(3600)

        async def wait():
            await holding.wait()
            await attempt.sleep("night", "10m")

        await asyncio.gather(hold(), wait())

    def check():
        parked(client, f"{name}.a")
        return client.lease(name).status().holders

    assert with_async_worker(dev, name, handler, check) == []


@pytest.mark.parametrize("how", ["wait", "wait on another thread", "hand off"])
def test_an_effect_cannot_end_the_attempt(client, name, how):
    def handler(_, attempt):
        def effect():
            if how == "hand off":
                attempt.hand_off(Child(name, "next"), "tired")
            if how == "wait":
                attempt.sleep("night", "10m")
            ThreadPoolExecutor().submit(attempt.sleep, "night", "10m").result()

        with pytest.raises(InvalidInput, match="inside a step's effect"):
            attempt.step("s", effect)
        return attempt.step("s", lambda: "went on")

    with client.worker(name, handler):
        assert client.submit_and_wait(name, None, attempts=1, timeout=DEADLINE) == "went on"


def test_an_async_effect_cannot_wait(dev, client, name):
    async def handler(_, attempt):
        await attempt.step("s", lambda: asyncio.gather(attempt.sleep("night", "10m")))

    task = client.submit(f"{name}.a", None, attempts=1)
    with pytest.raises(TaskFailed, match="inside a step's effect"):
        with_async_worker(dev, name, handler, lambda: task.result(DEADLINE))


def test_a_swallowed_handoff_stands(client, name, caplog):
    def handler(payload, attempt):
        if not attempt.hop:
            with suppress(BaseException):
                attempt.hand_off(Child(name, "second"), "tired")
        return payload

    with client.worker(name, handler):
        assert client.submit_and_wait(name, "first", timeout=DEADLINE) == "second"
    assert caplog.text == ""
