"""The fault suite's Python agent. It does what the Rust agent beside it does, through a sidecar."""

import asyncio
import itertools
import json
import os
import random
import sys
import time
import traceback
from contextlib import suppress

from fencepost import AsyncClient, FencepostError, GiveUp, Held, Retry, Stale, WrongState

# These are explained in workload.rs.
SERVED, CLAIMED = "faults.served", "faults.claimed"
LEASES, KEY = ["left", "right"], "value"
TTL, CLAIM_TTL, DEADLINE, SHORT_DEADLINE = 3, 2, 30 * 60, 3
BURST, IN_FLIGHT, SLOTS = 4, 96, 32
MIX = {
    "plain": 80,
    "flaky": 3,
    "long": 5,
    "stepped": 2,
    "doomed": 2,
    "cancelled": 2,
    "expiring": 2,
    "claimed": 4,
}
PAUSE = 0.25
FAILED = object()


class History:
    """One life's file, in the format of history/mod.rs."""

    def __init__(self, folder, agent):
        path = os.path.join(folder, f"{agent}.{time.monotonic_ns()}.jsonl")
        self.file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o644)
        self.calls = itertools.count()

    def write(self, **entry):
        os.write(self.file, f"{json.dumps([time.monotonic_ns(), entry])}\n".encode())

    async def call(self, call, work, reply=lambda _: "done"):
        """Returns what `work()` gives, or FAILED."""
        number = self.invoke(call)
        try:
            value = await work()
        except FencepostError as error:
            self.fail(number, error)
            return FAILED
        self.write(ok=[number, reply(value)])
        return value

    def invoke(self, call):
        number = next(self.calls)
        self.write(invoke=[number, call])
        return number

    def fail(self, number, error):
        if not isinstance(error, Held | Stale | WrongState):
            print(f"{time.monotonic_ns()} call {number}: {error}", file=sys.stderr)
        self.write(error=[number, type(error).__name__])


def view(task):
    return {"task": {"state": task.state, "fence": task.fence, "result": task.result}}


def chance(percent):
    return random.randrange(100) < percent


async def linger(least, most):
    await asyncio.sleep(random.uniform(least, most))


class Agent:
    def __init__(self, orders):
        self.orders, self.name = orders, orders["name"]
        self.client = AsyncClient(retry_for=15, connect_timeout=15)
        self.history = History(orders["histories"], self.name)
        born = time.monotonic_ns() // 1_000_000
        self.names = (f"{self.name}/{born}/{count}" for count in itertools.count())
        self.draining = False
        self.spawned = set()

    async def play(self):
        worker = self.client.worker(
            SERVED, self.handle, name=self.name, lease=TTL, concurrency=SLOTS
        )
        await asyncio.gather(self.look_around(), worker.run(), self.claim(), self.load())

    def spawn(self, work):
        """An error ends the agent, so that the run notices it."""

        def ended(task):
            self.spawned.remove(task)
            if error := task.exception():
                traceback.print_exception(error)
                os._exit(1)

        task = asyncio.create_task(work)
        self.spawned.add(task)
        task.add_done_callback(ended)
        return task

    async def look_around(self):
        while True:
            self.history.write(note={"clock": time.time_ns() // 1_000_000})
            self.draining = os.path.exists(self.orders["drain"])
            await asyncio.sleep(PAUSE)

    async def load(self):
        await asyncio.gather(self.submit_own(), self.submit_shared(), self.contend())
        self.history.write(note="drained")

    async def submit_own(self):
        room = asyncio.Semaphore(IN_FLIGHT)
        period, due = BURST / self.orders["rate"], time.monotonic()
        while not self.draining:
            for kind in random.choices(list(MIX), list(MIX.values()), k=BURST):
                await room.acquire()
                task = self.spawn(self.see_through(next(self.names), kind))
                task.add_done_callback(lambda _: room.release())
            due += period
            await asyncio.sleep(max(due - time.monotonic(), period / 2))
        for _ in range(IN_FLIGHT):
            await room.acquire()

    async def submit_shared(self):
        while not self.draining:
            await asyncio.sleep(1 - time.monotonic() % 1)
            await self.see_through(f"shared/{int(time.monotonic())}", "plain")

    async def see_through(self, name, kind):
        # The keys are not in Rust's order, and the content is the same.
        job = {"kind": kind, "name": name}
        task = await self.submit(job)
        about = {"id": task.id}
        if chance(10):
            await self.history.call({"read": about}, task.status, view)
        if kind == "cancelled":
            await linger(0, 0.6)
            await self.history.call({"cancel": about}, task.cancel, view)
        await self.history.call({"wait": about}, lambda: task.wait(20), view)
        if chance(5):
            await self.submit(job)
            await self.history.call({"read": about}, task.status, view)

    async def submit(self, job):
        def submit():
            return self.client.submit(
                CLAIMED if job["kind"] == "claimed" else SERVED,
                job,
                deadline=SHORT_DEADLINE if job["kind"] == "expiring" else DEADLINE,
                attempts=1000,
                backoff=(0.2, 0.2),
            )

        def accepted(task):
            return {"accepted": {"id": task.id, "duplicate": task.duplicate}}

        while (task := await self.history.call({"submit": job}, submit, accepted)) is FAILED:
            await asyncio.sleep(PAUSE)
        return task

    def begin(self, owner):
        began = {"id": owner.id, "fence": owner.fence, "number": owner.number}
        self.history.write(note={"began": began})

    async def handle(self, job, attempt):
        self.begin(attempt)
        match job["kind"]:
            case "flaky" if attempt.number == 1:
                raise Retry("a first attempt")
            case "long":
                await linger(3.2, 4.5)
            case "stepped":
                if await self.step(attempt) is FAILED or attempt.number == 1:
                    raise Retry("a first attempt, or a step that failed")
            case "doomed":
                raise GiveUp("doomed")
            case "cancelled":
                await linger(0.2, 0.6)
            case "expiring":
                await linger(2.7, 3.5)
        return {"name": job["name"], "fence": attempt.fence}

    async def claim(self):
        while True:
            try:
                claim = await self.client.claim(CLAIMED, wait=10, name=self.name, lease=CLAIM_TTL)
            except FencepostError as error:
                self.history.fail(self.history.invoke("claim"), error)
                await asyncio.sleep(PAUSE)
                continue
            if claim:
                self.spawn(self.work_by_hand(claim))

    async def work_by_hand(self, claim):
        self.begin(claim)
        await (linger(1.8, 4) if claim.number == 1 and chance(50) else linger(0, 1))
        if chance(50):
            await self.step(claim)
        answer = {"name": claim.payload["name"], "fence": claim.fence}
        finish = {"finish": {"id": claim.id, "fence": claim.fence}}
        await self.history.call(finish, lambda: claim.complete(answer))

    async def step(self, owner):
        about = {"id": owner.id, "fence": owner.fence}

        async def effect():
            await linger(0, 0.4)
            self.history.write(note={"effect": about})
            return owner.fence

        return await self.history.call(
            {"step": about}, lambda: owner.step("step", effect), lambda fence: {"fence": fence}
        )

    async def contend(self):
        while not self.draining:
            name = random.choice(LEASES)
            lease = self.client.lease(name, ttl=TTL, wait=0 if chance(20) else 2, holder=self.name)
            held = await self.history.call(
                {"acquire": {"lease": name}}, lease.acquire, lambda held: {"fence": held.fence}
            )
            if held is FAILED:
                await asyncio.sleep(PAUSE)
                continue
            await self.get(name, held)
            await (linger(1, 2.5) if chance(5) else linger(0.2, 0.7))
            await self.put(name, held)
            if chance(30):
                await self.put(name, held)
                await self.get(name, held)
            # A held lease's own release does not say whether it got through.
            old = lease.under(held.fence)
            await self.history.call({"release": {"lease": name, "fence": old.fence}}, old.release)
            with suppress(FencepostError):
                await held.release()
            await linger(0, 0.2)
            if chance(30):
                await self.put(name, old)
                await self.get(name, old)

    async def put(self, lease, holder):
        value = next(self.names)
        put = {"put": {"lease": lease, "fence": holder.fence, "value": value}}
        await self.history.call(put, lambda: holder.put(KEY, value))

    async def get(self, lease, holder):
        get = {"get": {"lease": lease, "fence": holder.fence}}
        await self.history.call(get, lambda: holder.get(KEY), lambda value: {"value": value})


if __name__ == "__main__":
    given = json.loads(os.environ["FENCEPOST_FAULT_AGENT"])
    random.seed(given["seed"])
    asyncio.run(Agent(given).play())
