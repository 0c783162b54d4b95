"""What both Python drivers do. harness/agent.py describes what they are told.

Operations are coroutines, so that they are written once. With the blocking client they never
suspend. A subclass supplies what differs: how to wait, iterate, and enter a `with` block.
"""

import inspect
import os
import sys
import threading
import time

import wire
from python_runs import Runs, child_of, done, terms_of
from python_trust import Trust

import fencepost

ATTEMPT = ["id", "subject", "number", "fence", "event", "hop", "tick"]
ATTEMPT += ["instructions", "inputs", "sender", "rejection", "traceparent", "tracestate"]
_saying = threading.Lock()


class Error(Exception):
    """The user's own exception."""


def say(**message):
    with _saying:
        print(wire.dumps(message), flush=True)


def describe(error):
    named = {name: getattr(error, name, None) for name in ["code", "field", "current"]}
    return named | {"classes": [kind.__name__ for kind in type(error).mro()], "message": str(error)}


class Driver(Runs, Trust):
    def __init__(self, client):
        self.client = client
        self.mailboxes = {}
        self.workers = []

    def read(self, deliver):
        for line in sys.stdin:
            deliver(wire.loads(line))
        os._exit(0)

    def deliver(self, command):
        if command["block"] is None:
            self.launch(self.perform(command, None))
        else:
            self.mailboxes[command["block"]].put_nowait(command)

    async def perform(self, command, given):
        call, context = command["call"], {"call": command["call"], "given": given}
        try:
            op = getattr(self, command["op"])
            wanted = {
                name: context[name] for name in inspect.signature(op).parameters if name in context
            }
            say(call=call, value=await done(op(**wanted, **command["args"])))
        except Exception as error:
            say(call=call, error=describe(error))
            return error

    async def block(self, call, item, given=None):
        """Stands in for the user's code: it runs what the suite sends, until told how to end."""
        mailbox = self.mailbox()
        self.mailboxes[key := hex(id(mailbox))] = mailbox
        say(call=call, item=item, block=key)
        error = None
        while True:
            match await self.receive(mailbox):
                case {"op": "return", "args": args}:
                    return args["value"]
                case {"op": "raise", "args": args}:
                    raise Error(args["message"])
                case {"op": "give_up", "args": args}:
                    raise fencepost.GiveUp(args["message"])
                case {"op": "postpone", "args": args}:
                    raise fencepost.Postpone(args["delay"])
                case {"op": "review", "args": {"reason": reason}}:
                    return fencepost.Review.reject(reason) if reason else fencepost.Review.accept()
                case {"op": "reraise"}:
                    raise error
                case command:
                    error = await self.perform(command, given) or error

    async def collect(self, items):
        await self.each(items, (collected := []).append)
        return collected

    def relay(self, call, items):
        return self.each(items, lambda item: say(call=call, item=item))

    def hold(self, call, lock):
        return self.inside(lock, lambda held: self.block(call, {"fence": held.fence}, held))

    def ping(self):
        pass

    async def submit(self, **args):
        task = await done(self.client.submit(**terms_of(args)))
        return {"id": task.id, "duplicate": task.duplicate}

    def submit_and_wait(self, **args):
        return self.client.submit_and_wait(**terms_of(args))

    def result(self, id, **options):
        return self.client.task(id).result(**options)

    def status(self, id):
        return self.client.task(id).status()

    def tasks(self, **filters):
        return self.collect(self.client.tasks(**filters))

    def retry_tasks(self, **options):
        return self.client.retry_tasks(**options)

    def cancel_tasks(self, **options):
        return self.client.cancel_tasks(**options)

    def pause(self, **options):
        return self.client.pause(**options)

    def resume(self, subject):
        return self.client.resume(subject)

    def namespace_status(self):
        return self.client.status()

    def explain(self, id):
        return self.client.task(id).explain()

    def changes(self, call, subject):
        return self.relay(call, self.client.changes(subject))

    def paused(self):
        return self.client.paused()

    def set_schedule(self, name, **terms):
        return self.client.schedule(name).set(**terms)

    def schedule(self, name, method):
        return getattr(self.client.schedule(name), method)()

    def schedules(self):
        return self.collect(self.client.schedules())

    def follow(self, call, id):
        return self.relay(call, self.client.task(id).follow())

    def cancel(self, id):
        return self.client.task(id).cancel()

    def retry(self, id):
        return self.client.task(id).retry()

    def steps(self, id):
        return self.collect(self.client.task(id).steps())

    def settle(self, id, name, **how):
        return self.client.task(id).settle_step(name, **how)

    async def serve(self, call, subject, group=None, echo=False, **options):
        async def handle(payload, attempt):
            if echo:
                return payload
            facts = {name: getattr(attempt, name) for name in ATTEMPT}
            return await self.block(call, facts | {"payload": payload}, attempt)

        handler = self.as_users(handle)
        if group:
            worker = self.client.subscriber(subject, group, handler, **options)
        else:
            worker = self.client.worker(subject, handler, **options)
        self.workers.append(await done(worker.start()))
        say(call=call, item="serving")
        await done(worker.ended())

    async def shutdown(self, **options):
        for worker in self.workers:
            await done(worker.shutdown(**options))

    def lease(self, call, **terms):
        return self.hold(call, self.client.lease(**terms))

    async def break_lease(self, name):
        return (await done(self.client.lease(name).break_lease())).fence

    def follow_lease(self, call, name):
        return self.relay(call, self.client.lease(name).follow())

    def semaphore(self, call, **terms):
        return self.hold(call, self.client.semaphore(**terms))

    def rate_limit(self, **terms):
        return self.inside(self.client.rate_limit(**terms), done)

    async def shared_call(self, call, name, **terms):
        function = self.as_users(lambda: self.block(call, {}))
        return (await done(self.client.shared_call(name, function, **terms))).value

    async def publish(self, **args):
        event = await done(self.client.publish(**args))
        return {"id": event.id, "duplicate": event.duplicate}

    async def acknowledged(self, id):
        return (await done(self.client.event(id).wait("1m"))).acknowledged

    def remove_group(self, group):
        return self.client.remove_group(group)

    def append(self, name, value, author=None, **options):
        return self.client.shared_log(name, author=author).append(value, **options)

    def entries(self, name):
        return self.collect(self.client.shared_log(name).entries())

    def follow_log(self, call, name, start):
        return self.relay(call, self.client.shared_log(name).follow(start))

    def arrive(self, name, party, value=None, **terms):
        return self.client.barrier(name, **terms).arrive(party, value)

    def await_barrier(self, name, **options):
        return self.client.barrier(name).wait(**options)

    # The rest act on what the SDK gave to the block: an attempt, an effect or a lease.

    def stall(self, call, until):
        say(call=call, item="stalled")
        while not os.path.exists(until):
            time.sleep(0.05)

    async def stopped(self, given):
        if isinstance(given, fencepost.Permit):
            return await done(given.wait_lost())
        await self.told_to_stop(given)
        return given.stop_reason

    def progress(self, given, value):
        given.progress(value)

    def step(self, call, given, name, undo=None, **options):
        def effect(effect):
            return self.block(call, {"key": effect.idempotency_key}, effect)

        return given.step(name, self.as_users(effect), undo=undo and child_of(undo), **options)

    def not_done(self, given):
        given.not_done()

    async def checkpoint(self, given):
        saved = await done(given.checkpoint())
        return saved and {"phase": saved.phase, "pages": saved.outputs["pages"]}

    def save_checkpoint(self, given, phase, pages):
        return given.save_checkpoint(fencepost.Checkpoint(phase, {"pages": pages}))

    def get(self, given, key):
        return given.get(key)

    def put(self, given, key, value):
        return given.put(key, value)
