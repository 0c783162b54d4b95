"""Steers a driver: an agent process that does through its SDK what it is told.

Each command is a `Call`. Where the SDK runs the user's code (a handler, a step's effect, a scoped
block), the driver announces a `Block`, and runs there the commands that the test sends to it, until
one of them returns or raises. So a scenario is written once, here, and drivers hold none of it.

    to the driver:    {call, op, args, block?}
    from the driver:  {call, item, block?} any number of times, then {call, value} or {call, error}

Most commands are the SDK's call of that name. Those of runs follow. CHILD is a child as the HTTP
API spells it, and a call that parks the task or hands it off is never answered.

    on an attempt, whose block also has `hop`: {from, reason, rejected} or null
      spawn {name, children: [CHILD], then?, need?}, reject_child {child, reason, then?, need?}
          The ids. Or `then` names the method of the children to call, with `need` if it is given:
          all, any, some, join, cancel, or next, which gives {children} or {question}.
      call {name, child: CHILD}, sleep {name, duration}
      ask {name, prompt, details?, options?, then?}
          The question's id, or with `then: "answer"`, {value, answerer, by}.
      approve {name, prompt, action}, answer {question, answer}, pass_up {question}
      charge {name, unit, amount}, refund {name, amount}, advance {progress}
      hand_off {to: CHILD, reason, phase?, pages?}, with a checkpoint as in save_checkpoint
      step {name, undo?: CHILD}
      reraise: ends the block with the error that its last failed command gave
    on the client
      inbox, questions, question {id}, answer_question {id, answer, by}, run {id}, handoffs {id}

Those of trust follow. An input is as the HTTP API spells it, or {name, pass_on} for the attempt's
own input named `pass_on`. An attempt's block also has instructions, inputs, sender and rejection.

    result_checked {subject, payload}, all_checked {name, children: [CHILD]} on an attempt
        Each call of the check function is a block, with `result`, and in a merge `index`.
    review {reason}: ends a block with a Review, which accepts if `reason` is null
    wait_for_proposal {id}, accept_proposal {id, fence}, reject_proposal {id, fence, reason}
    votes {id}, log {id}, export_log {id}, trace {id}, retract {id, reason}
    trust, agents, policies, set_aside {limit?}
"""

import json
import sys
import time
from collections import deque
from types import SimpleNamespace

from drivers import wire

from .process import ROOT, Process
from .waiting import DEADLINE

FOLDER = ROOT / "sdk/conformance/drivers"
# Hundreds of agents start, and each would compile the SDK if it could not keep the bytecode.
PYTHON = {"PYTHONPATH": ROOT / "sdk/python/src", "PYTHONDONTWRITEBYTECODE": ""}
DRIVERS = {
    "python": (sys.executable, FOLDER / "python_sync.py"),
    "asyncio": (sys.executable, FOLDER / "python_async.py"),
    "node": ("node", FOLDER / "node.mjs"),
}


class Call:
    def __init__(self, agent, op):
        self._agent, self._op = agent, op
        self.messages = deque()

    def _take(self, key):
        end = time.monotonic() + DEADLINE
        while not self.messages:
            self._agent.receive(f"the {key} of {self._op}", end - time.monotonic())
        message = self.messages.popleft()
        assert key in message, f"{self._op} gave no {key}, but {json.dumps(message, default=str)}"
        return message

    def item(self):
        return self._take("item")["item"]

    def block(self):
        message = self._take("block")
        return Block(self._agent, message["block"], message["item"])

    def value(self):
        return self._take("value")["value"]

    def error(self, kind):
        """Checks that it raised the SDK's class of this name."""
        error = SimpleNamespace(**self._take("error")["error"])
        assert kind in error.classes, error
        return error

    def is_quiet(self):
        """Whether the driver has said nothing more about it, up to now."""
        self._agent.do("ping")
        return not self.messages


class Scope:
    def do(self, op, /, **args):
        return self.start(op, **args).value()


class Block(Scope):
    """User code that the SDK is running. Its attributes are what the SDK passed to it."""

    def __init__(self, agent, key, given):
        self._agent, self._key = agent, key
        vars(self).update(given)

    def start(self, op, /, **args):
        return self._agent.send(op, args, self._key)

    def returns(self, value=None):
        self.start("return", value=value)

    def accepts(self):
        self.start("review", reason=None)

    def rejects(self, reason):
        self.start("review", reason=reason)

    def raises(self, message):
        self.start("raise", message=message)


class Agent(Scope):
    """It is configured as a user's would be: by FENCEPOST_URL and the like."""

    def __init__(self, driver, env):
        self.process = Process(*DRIVERS[driver], env=PYTHON | env)
        self._calls = []

    def start(self, op, /, **args):
        return self.send(op, args, None)

    def serve(self, subject, **options):
        """Returns once the worker is attached. Each `block()` of the call is one attempt."""
        worker = self.start("serve", subject=subject, **options)
        assert worker.item() == "serving"
        return worker

    def send(self, op, args, block):
        command = {"call": len(self._calls), "op": op, "args": args, "block": block}
        self._calls.append(Call(self, op))
        print(wire.dumps(command), file=self.process.child.stdin, flush=True)
        return self._calls[-1]

    def receive(self, what, timeout):
        message = wire.loads(self.process.line(what, timeout))
        self._calls[message["call"]].messages.append(message)

    def kill(self):
        self.process.kill()

    close = kill
