"""Counting tasks, explaining them, and following their changes."""

import secrets

from harness.waiting import eventually


def test_a_stuck_child_is_counted_and_explained(agent, sidecar, subject):
    parent, below = sidecar.submit(subject), f"{subject}.child"
    path = f"/v1/tasks/{parent}"
    fence = sidecar.post("/v1/claims", subject=subject, wait="30s")["fence"]
    sidecar.post(f"{path}/handoff", fence=fence, to={"subject": below, "payload": 1}, reason="yours")

    told = agent.do("explain", id=parent)
    assert (told["state"], told["fence"]) == ("waiting", fence)
    assert "no worker serves this subject" in told["blocked_by"]["now"]

    status = agent.do("namespace_status")
    counts = {it["subject"]: it for it in status["subjects"]}
    assert (counts[subject]["waiting"], counts[below]["backlog"]) == (1, 1)
    assert counts[below]["oldest_wait_seconds"] >= 0
    assert [it["kind"] for it in status["alarms"] if it["subject"] == below] == ["no_worker"]
