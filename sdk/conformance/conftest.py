"""Tests share one broker, and keep apart by using names of their own."""

import uuid
from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("harness")

from harness.servers import Broker, Sidecar  # noqa: E402


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with closing(Broker(tmp_path_factory.mktemp("broker"))) as broker:
        yield broker


@pytest.fixture(scope="session")
def sidecar(broker):
    """The shared sidecar. To kill or configure one, use `start_sidecar`."""
    return broker.sidecar


@pytest.fixture
def own():
    """Closes what it is given when the test ends, last first."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def start_sidecar(broker, own):
    return lambda *flags, env=None: own(Sidecar(broker, *flags, env=env))


@pytest.fixture
def subject():
    """Also good as the name of a lease, a log, a group and so on."""
    return f"t{uuid.uuid4().hex[:12]}"
