"""Counting tasks, explaining them, and following their changes."""

import secrets

from harness.waiting import eventually


def test_a_stuck_child_is_counted_and_explained(agent, sidecar, subject):
    parent, below = sidecar.submit(subject), f"{subject}.child"
    path = f"/v1/tasks/{parent}"
    fence = sidecar.post("/v1/claims", subject=subject, wait="30s")["fence"]
    sidecar.post(
        f"{path}/handoff", fence=fence, to={"subject": below, "payload": 1}, reason="yours"
    )

    told = agent.do("explain", id=parent)
    assert (told["state"], told["fence"]) == ("waiting", fence)
    assert "no worker serves this subject" in told["blocked_by"]["now"]

    status = agent.do("namespace_status")
    counts = {it["subject"]: it for it in status["subjects"]}
    assert (counts[subject]["waiting"], counts[below]["backlog"]) == (1, 1)
    assert counts[below]["oldest_wait_seconds"] >= 0
    assert [it["kind"] for it in status["alarms"] if it["subject"] == below] == ["no_worker"]


def test_changes_are_followed(agent, sidecar, subject):
    changes = agent.start("changes", subject=subject)
    ids = set()

    def heard():
        # Nothing says when the stream has opened.
        ids.add(sidecar.post("/v1/tasks", subject=subject, payload=secrets.token_hex())["id"])
        return not changes.is_quiet()

    eventually("a change", heard)
    change = changes.item()
    assert change["id"] in ids
    assert (change["state"], change["generation"]) == ("queued", 1)
