"""The driver for Python's blocking client: threads, `with` and `for`."""

import inspect
import queue
import threading

from python_ops import Driver

import fencepost


def finish(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("the blocking client gave something to await")


class Blocking(Driver):
    mailbox = queue.SimpleQueue

    def launch(self, coroutine):
        threading.Thread(target=finish, args=[coroutine], daemon=True).start()

    def as_users(self, function):
        def blocking(*args):
            return finish(function(*args))

        blocking.__signature__ = inspect.signature(function)
        return blocking

    async def receive(self, mailbox):
        return mailbox.get()

    async def each(self, items, take):
        for item in items:
            take(item)

    async def inside(self, scope, body):
        with scope as held:
            return await body(held)

    async def told_to_stop(self, attempt):
        attempt.wait_cancelled()


driver = Blocking(fencepost.Client())
driver.read(driver.deliver)
