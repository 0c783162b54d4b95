"""Threads, loops and cancellation."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import DEADLINE, eventually
from fencepost import InvalidInput, Stale, TaskFailed


def test_threads_that_call_one_step_run_it_once(client, name):
    runs, together = [], threading.Barrier(4)

    def handler(_, attempt):
        def call(n):
            together.wait(DEADLINE)
            return attempt.step("once", lambda: runs.append(n) or n, unsafe_to_repeat=True)

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(call, range(4)))

    with client.worker(name, handler):
        assert client.submit_and_wait(name, None, timeout=DEADLINE) == runs * 4


def cancel_a_step_and_call_it_again(client, name, unsafe):
    async def handler(_, attempt):
        began = asyncio.Event()

        async def hang():
            began.set()
            await asyncio.Future()

        first = asyncio.ensure_future(attempt.step("s", hang, unsafe_to_repeat=unsafe))
        await began.wait()
        first.cancel()
        return await attempt.step("s", lambda: "again", unsafe_to_repeat=unsafe)

    async def main():
        async with client.worker(name, handler):
            return await client.submit_and_wait(name, None, attempts=1, timeout=DEADLINE)

    return asyncio.run(main())


def test_a_cancelled_step_runs_again(dev, name):
    assert cancel_a_step_and_call_it_again(dev.async_client(), name, False) == "again"


def test_a_cancelled_unsafe_step_does_not(dev, client, name):
    with pytest.raises(TaskFailed):
        cancel_a_step_and_call_it_again(dev.async_client(), name, True)
    assert [task.history[-1].cause for task in client.tasks(name)] == ["outcome_unknown"]


def test_async_handlers_run_on_the_callers_loop_and_plain_ones_off_it(dev, name):
    client = dev.async_client()

    @client.serve(f"{name}.async")
    async def on_the_loop(_):
        return threading.get_ident()

    @client.serve(f"{name}.plain")
    def on_a_thread(_):
        return threading.get_ident()

    async def main(round):
        async with client.serving():
            return [await client.submit_and_wait(f"{name}.{k}", round) for k in ("async", "plain")]

    for round in range(2):  # One client serves one loop after another.
        first, second = asyncio.run(main(round))
        assert first == threading.get_ident() != second


def test_mixing_up_the_two_clients_is_explained(dev, client, name):
    async def handler(_):
        pass

    with pytest.raises(InvalidInput, match="AsyncClient"):
        client.worker(name, handler)
    with pytest.raises(TypeError, match="async with"), dev.async_client().lease(name):
        pass
    with pytest.raises(InvalidInput, match="must take the payload"):
        client.worker(name, lambda: None)


def test_threads_share_one_semaphore_handle(client, name):
    semaphore = client.semaphore(name, 2)
    inside, leave = threading.Event(), threading.Event()

    def visit():
        with semaphore:
            inside.set()
            leave.wait(DEADLINE)

    with ThreadPoolExecutor() as pool:
        with semaphore as mine:
            visitor = pool.submit(visit)
            assert inside.wait(DEADLINE)
        [left] = semaphore.status().holders
        leave.set()
        visitor.result()
    assert left.fence != mine.fence


def test_a_block_that_lost_its_lease_ends_stale(client, name):
    with pytest.raises(Stale, match="lost inside the block"), client.lease(name, ttl=3) as lease:
        assert client.lease(name).break_lease().fence == lease.fence
        assert lease.wait_lost(DEADLINE) == "broken"


def test_a_cancelled_waiter_leaves_the_queue(dev, client, name):
    async def main():
        lease = dev.async_client().lease(name, ttl="1h", wait="1h")
        async with lease:
            waiter = asyncio.ensure_future(lease.acquire())
            await asyncio.to_thread(eventually, lambda: client.lease(name).status().waiting)
            waiter.cancel()

    asyncio.run(main())
    eventually(lambda: not client.lease(name).status().holders)


def test_threads_that_ignore_a_stop_are_bounded(client, name, monkeypatch, caplog):
    monkeypatch.setattr("fencepost._work.runners._MOST_ABANDONED", 1)
    started, free = [], threading.Event()

    def handler(n):
        started.append(n)
        free.wait(DEADLINE)

    with client.worker(name, handler):
        for n in range(2):
            stuck = client.submit(name, n)
            eventually(lambda n=n: n in started)
            stuck.cancel()
        last = client.submit(name, 2)
        eventually(lambda: "no task is taken" in caplog.text or 2 in started)
        assert started == [0, 1]
        free.set()
        assert last.wait(DEADLINE).attempts == 1


def test_more_waits_than_sockets_all_end(script):
    agent = script("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

        async def main():
            client = AsyncClient(retry_for=0)
            waits = asyncio.gather(*(client.submit_and_wait(name, n) for n in range(300)))
            while not waits.done() and len([task async for task in client.tasks(name)]) < 300:
                await asyncio.sleep(0.1)
            async with client.worker(name, lambda n: n, concurrency=16):
                print(await waits == list(range(300)))

        asyncio.run(main())
    """)
    assert agent.line() == "True"
