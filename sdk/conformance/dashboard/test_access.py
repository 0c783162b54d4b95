"""Who may see and do what: tokens, the read-only mode, and other sites' pages."""

import json
import threading
from collections.abc import Callable, Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from harness.servers import Dashboard

from .agents import Agents

TOKENS = """
[[token]]
secret = "shop-reader"
subjects = ["shop.>"]
verbs = ["read"]

[[token]]
secret = "no-reader"
verbs = ["submit"]
"""
LISTINGS = ["overview", "alarms", "tasks", "dead-letters", "handoffs", "inbox", "schedules"]

Start = Callable[..., Dashboard]


def fetch(page: Page, path: str, token: str = "", body: object = None) -> tuple[int, str]:
    """Asks as the dashboard's own page could."""
    options = {"headers": {"Authorization": f"Bearer {token}"} if token else {}}
    if body is not None:
        options |= {"method": "POST", "body": json.dumps(body)}
    script = "([path, options]) => fetch(path, options).then(async r => [r.status, await r.text()])"
    return tuple(page.evaluate(script, [path, options]))


def changes(task: str, question: str) -> dict[str, object]:
    return {
        f"/v1/tasks/{task}/cancel": {},
        f"/v1/tasks/{task}/retry": {},
        f"/v1/questions/{question}/answer": {"answer": True, "by": "Eve"},
        "/v1/pauses": {"subject": "shop.buy"},
        "/v1/pauses/resume": {"subject": "shop.buy"},
    }


@pytest.fixture
def other_site(tmp_path: Path) -> Iterator[str]:
    (tmp_path / "index.html").write_text("<!doctype html><title>Another site</title>")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://other.test:{server.server_port}/"
        server.shutdown()


def test_a_token_sees_only_its_subjects(
    page: Page, start_dashboard: Start, agents: Agents, tmp_path: Path
):
    askers, questions = {}, {}
    for team in ("shop", "payroll"):
        askers[team] = agents.start(f"{team}.buy")
        questions[team] = askers[team].ask(f"May {team} pay?", approval=True)
        agents.failed(f"{team}.sync", "it broke")
        to = {"subject": f"{team}.take", "payload": 1}
        agents.start(f"{team}.give").post("handoff", to=to, reason="done")
        agents.post("/v1/pauses", subject=f"{team}.sync")
        yearly = {"cron": "@yearly", "subject": f"{team}.report", "payload": 1}
        agents.ok("PUT", f"/v1/schedules/{team}", yearly)
    (config := tmp_path / "tokens.toml").write_text(TOKENS)
    dashboard = start_dashboard("--config", str(config))
    requested = []
    page.on("request", lambda request: requested.append(request.url))

    page.goto(f"{dashboard.url}/#/inbox")
    page.get_by_label("Token").fill("a-guess")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not known")
    page.get_by_label("Token").fill("shop-reader")
    page.keyboard.press("Enter")
    expect(page.get_by_text("May shop pay?")).to_be_visible()
    expect(page.get_by_text("Your token may not answer.")).to_be_visible()
    expect(page.get_by_role("link", name="Inbox")).to_be_visible()
    assert not any("shop-reader" in url for url in [*requested, page.url])

    for listing in LISTINGS:
        status, text = fetch(page, f"/v1/dashboard/{listing}", "shop-reader")
        assert status == 200 and "payroll" not in text, text
        assert "shop" in text or listing == "alarms", text
    history = json.loads(fetch(page, "/v1/dashboard/overview", "shop-reader")[1])["history"]
    assert sum(sample["failed"] for sample in history) == 1
    hidden = askers["payroll"].id
    singles = [f"tasks/{hidden}", f"runs/{hidden}", f"tasks/{questions['payroll']}"]
    for source in singles:
        assert fetch(page, f"/v1/dashboard/{source}", "shop-reader")[0] == 403, source
    for source in [*LISTINGS, *singles, "leases", "limits"]:
        assert fetch(page, f"/v1/dashboard/{source}")[0] == 401, source
        assert fetch(page, f"/v1/dashboard/{source}", "no-reader")[0] == 403, source
    for path, body in changes(askers["shop"].id, questions["shop"]).items():
        assert fetch(page, path, "shop-reader", body)[0] == 403, path

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_focused()
    assert page.evaluate("sessionStorage.length") == 0


def test_read_only_is_the_servers_rule(page: Page, start_dashboard: Start, agents: Agents):
    asker = agents.start("shop.buy")
    question = asker.ask("Pay?", approval=True)
    dashboard = start_dashboard("--read-only")
    page.goto(f"{dashboard.url}/#/tasks/{asker.id}")
    expect(page.get_by_text("This dashboard is read-only.")).to_be_visible()
    assert page.get_by_role("button", name="Cancel task").count() == 0
    for path, body in changes(asker.id, question).items():
        status, text = fetch(page, path, body=body)
        assert status == 403 and "read-only" in text, path
    assert agents.question(question)["state"] == "waiting"


def test_it_serves_no_agent(dashboard: Dashboard):
    for path in ("/v1/tasks", "/v1/claims", "/v1/workers", "/v1/bulk/cancel"):
        assert dashboard.request("POST", path, {"subject": "a"}).status == 404, path
    for path in ("/healthz", "/readyz", "/metrics"):
        assert dashboard.request("GET", path).status == 200, path


def test_another_site_can_link_to_it_and_nothing_more(
    page: Page, dashboard: Dashboard, agents: Agents, other_site: str
):
    question = agents.start("shop.buy").ask("Pay?", approval=True)
    page.goto(other_site)
    answer = f"{dashboard.url}/v1/questions/{question}/answer"
    # The page can't read the reply, but the request is sent, with no question asked first.
    send = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body}).catch(() => {})"
    page.evaluate(send, [answer, json.dumps({"answer": True, "by": "Eve"})])
    assert 'route="/v1/questions/{id}/answer"' in dashboard.get("/metrics")
    assert agents.question(question)["state"] == "waiting"

    page.evaluate("url => { location = url }", f"{dashboard.url}/#/inbox")
    expect(page.get_by_text("Pay?")).to_be_visible()


def test_no_page_can_frame_it(page: Page, dashboard: Dashboard, other_site: str):
    frame = """url => new Promise(onload => document.body.append(
        Object.assign(document.createElement('iframe'), {src: url, onload: () => onload()})))"""
    # The gate lets its own origin by, so there it is up to the browser.
    for site in (other_site, f"{dashboard.url}/healthz"):
        page.goto(site)
        page.evaluate(frame, f"{dashboard.url}/")
        assert page.frames[1].locator("#app").count() == 0, site


def test_a_name_that_was_pointed_at_it_is_refused(page: Page, start_dashboard: Start):
    port = start_dashboard("--allow-host", "ops.test").url.rsplit(":", 1)[1]
    assert page.goto(f"http://rebound.test:{port}/").status == 403
    assert fetch(page, "/v1/dashboard/overview")[0] == 403
    page.goto(f"http://ops.test:{port}/")
    expect(page.get_by_text("No tasks yet")).to_be_visible()
