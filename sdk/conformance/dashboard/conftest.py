"""Headless Chromium on a real dashboard. Each test has a namespace to itself."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import pytest
from playwright.sync_api import Browser, Error, Page, Response, expect, sync_playwright

from harness.process import BINARY, run
from harness.servers import Broker, Dashboard
from harness.tools import need
from harness.waiting import DEADLINE

from .agents import Agents

expect.set_options(timeout=DEADLINE * 1000)

NETWORK_CHANGED = "net::ERR_NETWORK_CHANGED"
FLAGS = [
    "--disable-background-networking",
    "--no-proxy-server",
    # Names under .test lead to this machine, and no other name leads anywhere.
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


# Not for the whole session: Playwright keeps an event loop running, which other tests can't have.
@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    need("chromium")
    with sync_playwright() as playwright:
        path = shutil.which("chromium")
        with closing(playwright.chromium.launch(executable_path=path, args=FLAGS)) as browser:
            yield browser


def outlast_network_changes(page: Page) -> None:
    """Chromium drops all its requests when any network interface comes or goes, as those of other
    tests' containers do. So `goto` loads the page again if that has cut its loading short."""
    goto, failures = page.goto, []
    page.on("requestfailed", lambda request: failures.append(request.failure))

    def persist(url: str) -> Response | None:
        for _ in range(10):
            failures.clear()
            try:
                response = goto(url)
                if NETWORK_CHANGED not in failures:
                    return response
            except Error as error:
                if NETWORK_CHANGED not in error.message:
                    raise
            page.wait_for_load_state()
            goto("about:blank")
        raise AssertionError(f"the network kept changing while {url} loaded")

    page.goto = persist


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """Fails the test if a script throws."""
    with closing(browser.new_context()) as context:
        context.set_default_timeout(DEADLINE * 1000)
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        outlast_network_changes(page)
        yield page
        assert errors == []


@pytest.fixture
def namespace(broker: Broker, subject: str) -> dict[str, str]:
    """The environment that selects it."""
    env = broker.env | {"FENCEPOST_NAMESPACE": subject}
    run(BINARY, "init", env=env)
    return env


@pytest.fixture
def agents(start_sidecar: Any, namespace: dict[str, str]) -> Agents:
    return Agents(start_sidecar(env=namespace).url)


@pytest.fixture
def start_dashboard(
    broker: Broker, namespace: dict[str, str], own: Any
) -> Callable[..., Dashboard]:
    return lambda *flags: own(Dashboard(broker, *flags, env=namespace))


@pytest.fixture
def dashboard(start_dashboard: Callable[..., Dashboard]) -> Dashboard:
    return start_dashboard()
