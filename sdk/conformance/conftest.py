"""Tests share one broker, and keep apart by using names of their own."""

import uuid
from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("harness")

from harness.agent import DRIVERS, Agent  # noqa: E402
from harness.proxy import Proxy  # noqa: E402
from harness.servers import Broker, Sidecar  # noqa: E402
from harness.tools import need_typescript_sdk  # noqa: E402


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


@pytest.fixture
def proxy(sidecar, own):
    return own(Proxy(sidecar))


@pytest.fixture(params=DRIVERS)
def driver(request):
    """Runs the test once for each way to use an SDK."""
    if request.param == "node":
        need_typescript_sdk()
    return request.param


@pytest.fixture
def start_agent(driver, sidecar, own):
    """Starts an agent on the shared sidecar, or on those given."""

    def start(*sidecars, **env):
        urls = ",".join(each.url for each in sidecars or [sidecar])
        return own(Agent(driver, {"FENCEPOST_URL": urls} | env))

    return start


@pytest.fixture
def agent(start_agent):
    return start_agent()
