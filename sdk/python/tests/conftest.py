import os
import queue
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path
from uuid import uuid4

import pytest

import fencepost.testing

ROOT = Path(__file__).resolve().parents[3]
DEADLINE = 60

os.environ.setdefault("FENCEPOST_BIN", str(ROOT / "target/debug/fencepost"))
# A developer's own settings must not lead a test to their broker or sidecar.
for variable in os.environ.keys() - {"FENCEPOST_BIN", *fencepost.testing._BROKER_SETTINGS}:
    if variable.startswith(("FENCEPOST_", "NATS_", "OTEL_")):
        del os.environ[variable]


def eventually(condition):
    end = time.monotonic() + DEADLINE
    while not (found := condition()):
        assert time.monotonic() < end, "gave up waiting"
        time.sleep(0.02)
    return found


class Child:
    """A process whose output is read line by line."""

    def __init__(self, command, env):
        self.process = subprocess.Popen(
            command, env=os.environ | env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._lines = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line.rstrip("\n"))
        self._lines.put(None)

    def line(self):
        return self._lines.get(timeout=DEADLINE)

    def wait(self):
        return self.process.wait(DEADLINE)


@pytest.fixture(scope="session")
def dev():
    with fencepost.testing.dev(timeout=600) as running:
        yield running


@pytest.fixture
def client(dev):
    return dev.client()


@pytest.fixture
def name():
    return f"test.{uuid4().hex}"


@pytest.fixture
def spawn(dev):
    children = []

    def start(*command):
        children.append(Child(command, dev.env))
        return children[-1]

    yield start
    for child in children:
        child.process.kill()
        child.process.stdin.close()
        child.wait()


@pytest.fixture
def script(spawn, name):
    """Runs Python source that has `name` and all of fencepost in scope."""
    prelude = f"import asyncio, os, sys\nfrom fencepost import *\nname = {name!r}\n"
    return lambda source: spawn(sys.executable, "-uc", prelude + textwrap.dedent(source))
