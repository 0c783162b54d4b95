"""The driver for Python's asyncio client: tasks, `async with` and `async for`."""

import asyncio
from contextlib import suppress

from python_ops import Driver

import fencepost


class Awaiting(Driver):
    mailbox = asyncio.Queue

    def __init__(self, client, group):
        super().__init__(client)
        self.launch = group.create_task

    def as_users(self, function):
        return function

    async def receive(self, mailbox):
        # A handler that is told to stop is cancelled. The suite decides what it does then.
        while True:
            with suppress(asyncio.CancelledError):
                return await mailbox.get()

    async def each(self, items, take):
        async for item in items:
            take(item)

    async def inside(self, scope, body):
        async with scope as held:
            return await body(held)

    async def told_to_stop(self, attempt):
        if not asyncio.current_task().cancelling():
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()


async def main():
    loop = asyncio.get_running_loop()
    async with asyncio.TaskGroup() as group:
        driver = Awaiting(fencepost.AsyncClient(), group)
        await asyncio.to_thread(
            driver.read, lambda command: loop.call_soon_threadsafe(driver.deliver, command)
        )


asyncio.run(main())
