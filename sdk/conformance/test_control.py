"""Pausing a subject, and changing its tasks in bulk."""

import secrets


def test_a_paused_subject_is_cancelled_retried_and_resumed(agent, subject):
    worker = agent.serve(f"{subject}.*")
    held = f"{subject}.held"
    assert agent.do("pause", subject=held, reason="a bad deploy")["reason"] == "a bad deploy"
    assert held in [pause["subject"] for pause in agent.do("paused")]
    id = agent.do("submit", subject=held, payload=1)["id"]
    agent.do("submit", subject=f"{subject}.free", payload=2)
    free = worker.block()
    assert free.payload == 2
    free.returns(2)

    def counts(op, **filters):
        report = agent.do(op, subject=held, **filters)
        assert [task["id"] for task in report["tasks"]] == [id] * report["matched"]
        return report["matched"], report["done"], report["refused"]

    assert counts("cancel_tasks", older_than="1h") == (0, 0, 0)
    assert counts("cancel_tasks", dry_run=True) == (1, 0, 0)
    assert counts("cancel_tasks", state="queued", newer_than="1h") == (1, 1, 0)
    assert len(agent.do("tasks", subject=held, error="on request", newer_than="1h")) == 1
    assert counts("retry_tasks", state="cancelled", error="on request") == (1, 1, 0)

    assert agent.do("resume", subject=held) == {
        "subject": held,
        "resumed": True,
        "still_paused": [],
    }
    attempt = worker.block()
    assert (attempt.id, attempt.number) == (id, 1)
    attempt.returns(1)


def test_a_refusal_is_reported_with_its_reason(agent, sidecar, subject):
    parent, below = sidecar.submit(subject), f"{subject}.child"
    fence = sidecar.post("/v1/claims", subject=subject, wait="30s")["fence"]
    children = [{"subject": below, "payload": 1}]
    sidecar.post(f"/v1/tasks/{parent}/children/c", fence=fence, children=children)
    assert agent.do("cancel_tasks", subject=below)["done"] == 1
    for dry_run in True, False:
        report = agent.do("retry_tasks", subject=below, state="cancelled", dry_run=dry_run)
        assert (report["matched"], report["done"], report["refused"]) == (1, 0, 1)
        assert "its parent has counted" in report["refusals"][0]["refused"]


def test_a_token_controls_only_its_subjects(start_agent, start_sidecar, sidecar, subject, tmp_path):
    token, own, other = secrets.token_hex(16), f"{subject}.own", f"{subject}.other"
    settings = tmp_path / "sidecar.toml"
    settings.write_text(f'[[token]]\nsecret = "{token}"\nsubjects = ["{own}"]\n')
    settings.chmod(0o600)
    agent = start_agent(start_sidecar("--config", settings), FENCEPOST_TOKEN=token)
    for op in "pause", "resume", "retry_tasks", "cancel_tasks":
        agent.do(op, subject=own)
        agent.start(op, subject=f"{subject}.*").error("Forbidden")
    for pattern in other, f"{subject}.>":
        sidecar.post("/v1/pauses", subject=pattern)
    assert [pause["subject"] for pause in agent.do("paused")] == [f"{subject}.>"]
