"""What an operator sees and does."""

import json
import re
from pathlib import Path

from playwright.sync_api import Page, expect

from harness.servers import Dashboard, Http

from .agents import Agents

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script><b id="planted">&amp;</b>'


def visit(page: Page, dashboard: Http, place: str = "") -> None:
    page.goto(f"{dashboard.url}/#/{place}")


def confirm(page: Page, verb: str, name: str | None = None) -> None:
    dialog = page.get_by_role("dialog")
    if name:
        dialog.get_by_label("Your name").fill(name)
    dialog.get_by_role("button", name=verb, exact=True).click()
    expect(dialog).to_have_count(0)


def test_every_page_of_a_new_namespace_says_that_it_is_empty(page: Page, dashboard: Dashboard):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    visit(page, dashboard)
    for link, text in {
        "Inbox": "Nothing waits for you",
        "Alarms": "All is quiet",
        "Tasks": "No tasks yet",
        "Dead letters": "No failed tasks",
        "Handoffs": "No pending handoffs",
        "Schedules": "No schedules yet",
        "Leases": "No leases yet",
        "Limits": "No semaphores yet",
        "Overview": "No live workers",
    }.items():
        page.get_by_role("navigation", name="Main").get_by_role("link", name=link).click()
        expect(page.get_by_role("heading", name=link, level=1)).to_be_focused()
        expect(page.get_by_text(text)).to_be_visible()
    visit(page, dashboard, "tasks/gone." + "a" * 32)
    expect(page.get_by_role("alert")).to_contain_text("Not found")
    assert all(url.startswith(dashboard.url) for url in requested)


def test_dev_serves_it_beside_the_api(page: Page, sidecar: Http, subject: str):
    visit(page, sidecar, f"tasks/{sidecar.submit(subject, 'from dev')}")
    expect(page.get_by_role("group", name="Payload")).to_have_text("from dev")


def test_an_approval_by_keyboard_lets_the_task_go_on(
    page: Page, dashboard: Dashboard, agents: Agents
):
    visit(page, dashboard, "inbox")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    asker = agents.start("shop.refund")
    id = asker.ask("Refund this order?", approval=True, details={"order": 2**63 - 1})

    expect(page.get_by_role("group", name="Action")).to_contain_text(str(2**63 - 1))
    expect(page.get_by_role("link", name="Inbox 1")).to_be_visible()
    page.get_by_role("group", name="Action").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="Approve?")).to_be_visible()
    page.keyboard.type("Ada")
    page.keyboard.press("Enter")

    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    expect(page.get_by_role("heading", name="Inbox")).to_be_focused()
    question = agents.question(id)
    assert (question["answer"], question["answered_by"]) == (True, "Ada")
    assert agents.claim("shop.refund").id == asker.id
    visit(page, dashboard, f"tasks/{asker.id}")
    expect(page.get_by_role("region", name="Timeline")).to_contain_text("Ada: Approve")


def test_an_answer_outlives_updates_and_an_outage(page: Page, dashboard: Dashboard, agents: Agents):
    earlier = agents.start("plan.first").ask("Which colour?", options=["red", "green"])
    id = agents.start("plan.second").ask("Which region?")
    visit(page, dashboard, "inbox")
    box = page.get_by_label("Your answer")
    box.press_sequentially("eu-")

    agents.post(f"/v1/questions/{earlier}/answer", answer="red", by="another")
    expect(page.get_by_text("Which colour?")).to_have_count(0)
    dashboard.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.get_by_text("Stale", exact=True)).to_be_visible()
    dashboard.start()
    expect(page.get_by_role("alert")).to_have_count(0)

    page.keyboard.type("west")
    page.get_by_role("button", name="Answer").click()
    confirm(page, "Answer", "Ada")
    assert agents.question(id)["answer"] == "eu-west"


def test_an_escalation_shows_its_evidence_and_retries(
    page: Page, dashboard: Dashboard, agents: Agents
):
    attempt = agents.start("crm.sync", attempts=1, escalate=True)
    attempt.post("fail", error="the CRM answered 502")
    visit(page, dashboard, "inbox")
    expect(page.get_by_role("group", name="Evidence")).to_contain_text("the CRM answered 502")
    page.get_by_role("button", name="Retry").click()
    confirm(page, "Retry", "Ada")
    assert agents.claim("crm.sync").id == attempt.id


def test_agents_text_stays_text_on_every_page(page: Page, dashboard: Dashboard, agents: Agents):
    text = MARKUP + "\u202egnp.exe\x1b[2J\U000e0101"
    shown = MARKUP + "\u2039U+202E\u203agnp.exe\u2039U+001B\u203a[2J\u2039U+E0101\u203a"
    dead = agents.failed("evil.dead", text, payload=text)
    asker = agents.start("evil.ask", {MARKUP: [text]}, instructions=text)
    asker.step("fetch", text)
    asker.ask(text, details=text, options=[text, "no"])
    giver = agents.start("evil.give")
    giver.post("handoff", to={"subject": "evil.take", "payload": 1}, reason=text)
    agents.post("/v1/pauses", subject="evil.take", reason=MARKUP)
    agents.post("/v1/leases/l/acquire", holder=MARKUP[:40], ttl="5m")
    agents.post("/v1/semaphores/s/acquire", permits=2, holder=MARKUP[:40], ttl="5m")

    for place, wanted in {
        f"tasks/{dead}": shown,
        f"tasks/{asker.id}": shown,
        f"runs/{giver.id}": shown,
        "inbox": shown,
        "handoffs": shown,
        "dead-letters": MARKUP[:10],
        "": MARKUP,
        "leases": MARKUP[:40],
        "limits": MARKUP[:40],
    }.items():
        visit(page, dashboard, place)
        expect(page.locator(".view")).to_contain_text(wanted)
        assert page.locator("main img, main script, #planted").count() == 0, place
        assert "\u202e" not in page.locator("main").inner_text(), place
    assert page.evaluate("window.ran") is None

    # Were a page ever to try, the browser itself would refuse.
    attempt = "() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.message } }"
    assert "TrustedHTML" in (page.evaluate(attempt) or "")


def test_from_an_alarm_to_pausing_searching_and_cancelling(
    page: Page, dashboard: Dashboard, agents: Agents
):
    ids = [agents.submit("mail.send", number) for number in range(51)]
    agents.submit("other.work")
    visit(page, dashboard, "alarms")
    expect(page.get_by_role("listitem").filter(has_text="mail.send")).to_be_visible()

    visit(page, dashboard)
    expect(page.get_by_role("slider", name="Backlog")).to_have_attribute(
        "aria-valuetext", re.compile("Queued 52$")
    )
    page.get_by_role("button", name="Pause mail.send").click()
    confirm(page, "Pause")
    assert [pause["subject"] for pause in agents.get("/v1/pauses")["pauses"]] == ["mail.send"]
    page.get_by_role("region", name="Pauses").get_by_role("button").click()
    confirm(page, "Resume")
    assert agents.get("/v1/pauses")["pauses"] == []

    page.get_by_role("link", name="51 queued on mail.send").click()
    expect(page.locator("tbody a[title]")).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody a[title]")).to_have_count(1)
    page.get_by_label("Id, or part").fill(ids[7][:20])
    page.keyboard.press("Enter")
    page.get_by_title(ids[7]).click()
    page.get_by_role("button", name="Cancel task").click()
    confirm(page, "Cancel task")
    assert agents.task(ids[7])["state"] == "cancelled"
    expect(page.get_by_role("button", name="Retry")).to_be_visible()


def test_dead_letters_are_retried_and_a_refusal_is_shown(
    page: Page, dashboard: Dashboard, agents: Agents
):
    ids = [agents.failed("pdf.parse", f"page {number} is torn", number) for number in range(3)]
    visit(page, dashboard, "dead-letters")
    page.get_by_role("row").filter(has_text="page 0 is torn").get_by_role("button").click()
    agents.post(f"/v1/tasks/{ids[0]}/retry")
    page.get_by_role("dialog").get_by_role("button", name="Retry").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("queued")
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Retry these 2").click()
    confirm(page, "Retry")
    expect(page.get_by_text("No failed tasks")).to_be_visible()
    assert [agents.task(id)["generation"] for id in ids] == [2, 2, 2]


def test_limits_and_schedules_show_their_use(page: Page, dashboard: Dashboard, agents: Agents):
    agents.post("/v1/semaphores/gpu/acquire", permits=3, holder="trainer", ttl="5m")
    agents.post("/v1/rate-limits/search%20api/acquire", count=1, per="1h")
    visit(page, dashboard, "limits")
    expect(page.get_by_role("row", name="gpu")).to_contain_text("trainer1 of 3")
    expect(page.get_by_role("row", name="search api")).to_contain_text(re.compile("in 1h(1h|59m)"))
    agents.ok("PUT", "/v1/schedules/audit", {"cron": "0 0 1 1 *", "subject": "books", "payload": 1})
    visit(page, dashboard, "schedules")
    expect(page.get_by_role("row", name="audit")).to_contain_text(re.compile("UTCbooks.*in "))


def test_large_things_are_cut_and_fit_a_phone(page: Page, dashboard: Dashboard, agents: Agents):
    page.set_viewport_size({"width": 360, "height": 740})
    payload = "x" * 2_000_000
    root = agents.start("big.root", payload)
    children = [{"subject": "big.leaf", "payload": number} for number in range(400)]
    last = {"subject": "big.last", "payload": None}
    root.post("children/all", children=[*children, last])
    agents.claim("big.last").post("fail", error="the needle", retry=False)
    root.ask("Send this?", approval=True, details="y" * 100_000 + " and the small print")

    def fits() -> bool:
        return page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    visit(page, dashboard, f"tasks/{root.id}")
    expect(page.get_by_text("1.9 MiB · only the start is shown")).to_be_visible()
    assert fits()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download all").click()
    assert json.loads(Path(download.value.path()).read_text())["payload"] == payload

    page.get_by_role("link", name="Show run").click()
    expect(page.get_by_text("300 of 403 tasks are shown")).to_be_visible()
    expect(page.get_by_text("the needle")).to_be_visible()
    assert fits()
    page.get_by_role("button", name="Tasks below").click()
    expect(page.locator("tbody tr")).to_have_count(1)

    # Nobody is offered to approve what they have not been shown.
    visit(page, dashboard, "inbox")
    expect(page.get_by_text("Send this?")).to_be_visible()
    assert page.get_by_role("button", name="Approve").count() == 0
    page.get_by_role("link", name="Read all of it").click()
    expect(page.get_by_role("group", name="Action")).to_contain_text("and the small print")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    assert fits()
