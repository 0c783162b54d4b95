"""The work of `fencepost bench`, from Python: `agents.py SYSTEM ROLE ADDRESS TASKS IN_FLIGHT`.

The role `work` serves no-op tasks until it is killed. `submit` times them and prints JSON.
"""

import asyncio
import json
import logging
import math
import sys
from collections.abc import Awaitable, Callable
from datetime import timedelta
from time import perf_counter
from typing import Any

QUEUE = "bench"
One = Callable[[int], Awaitable[object]]


def payload(number: int) -> dict[str, str]:
    """256 bytes as JSON."""
    return {"n": f"{number:010}", "text": "x" * 228}


async def fencepost_work(url: str, slots: int) -> None:
    from fencepost import AsyncClient

    async def no_op(_: object) -> None:
        pass

    await AsyncClient(url).worker(QUEUE, no_op, concurrency=slots).run()


async def fencepost_submit(url: str) -> One:
    from fencepost import AsyncClient

    client = AsyncClient(url)
    return lambda number: client.submit_and_wait(QUEUE, payload(number))


async def bullmq_work(url: str, slots: int) -> None:
    from bullmq import Worker

    async def no_op(_job: object, _token: str) -> None:
        pass

    options = {"connection": bullmq_connection(url), "concurrency": slots, "autorun": False}
    await Worker(QUEUE, no_op, options).run()


async def bullmq_submit(url: str) -> One:
    from bullmq import Queue, QueueEvents

    waiters: dict[str, asyncio.Future[None]] = {}
    queue = Queue(QUEUE, {"connection": bullmq_connection(url)})
    events = QueueEvents(QUEUE, {"connection": bullmq_connection(url), "lastEventId": "0-0"})
    events.on("completed", lambda event, _: waiters.pop(event["jobId"]).set_result(None))

    async def one(number: int) -> None:
        completed = waiters[f"job-{number}"] = asyncio.get_running_loop().create_future()
        await queue.add(QUEUE, payload(number), {"jobId": f"job-{number}"})
        await completed

    # Their finalizers complain at exit.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    return one


def bullmq_connection(url: str) -> str:
    """redis-py refuses a command when its pool is used up, and each job in flight takes one."""
    return f"{url}?max_connections=10000"


async def temporal_work(address: str, slots: int) -> None:
    from temporalio import activity
    from temporalio.client import Client
    from temporalio.worker import PollerBehaviorAutoscaling, Worker

    async def no_op(_: dict[str, Any]) -> None:
        pass

    await Worker(
        await Client.connect(address),
        task_queue=QUEUE,
        activities=[activity.defn(no_op)],
        max_concurrent_activities=slots,
        activity_task_poller_behavior=PollerBehaviorAutoscaling(),
    ).run()


async def temporal_submit(address: str) -> One:
    """A standalone activity is Temporal's cheapest unit of durable work: it needs no workflow."""
    from temporalio.client import Client

    client, limit = await Client.connect(address), timedelta(minutes=1)

    async def one(number: int) -> None:
        await client.execute_activity(
            "no_op",
            payload(number),
            id=f"job-{number}",
            task_queue=QUEUE,
            start_to_close_timeout=limit,
        )

    return one


async def time_tasks(one: One, tasks: int, in_flight: int) -> dict[str, float]:
    times: list[float] = []

    async def lane(first: int) -> None:
        for number in range(first, tasks, in_flight):
            sent = perf_counter()
            await one(number)
            times.append(perf_counter() - sent)

    for first in tasks, tasks + in_flight:  # Connections open, and pollers scale up.
        await asyncio.gather(*map(one, range(first, first + in_flight)))
    started = perf_counter()
    await asyncio.gather(*map(lane, range(in_flight)))
    rate = tasks / (perf_counter() - started)
    times.sort()
    p50, p99 = (1000 * times[math.ceil(tasks * share) - 1] for share in (0.5, 0.99))
    return {"tasks_per_second": rate, "p50_ms": p50, "p99_ms": p99}


async def main(system: str, role: str, address: str, tasks: str, in_flight: str) -> None:
    work, submit = {
        "fencepost": (fencepost_work, fencepost_submit),
        "bullmq": (bullmq_work, bullmq_submit),
        "temporal": (temporal_work, temporal_submit),
    }[system]
    if role == "work":
        return await work(address, int(in_flight))
    print(json.dumps(await time_tasks(await submit(address), int(tasks), int(in_flight))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
