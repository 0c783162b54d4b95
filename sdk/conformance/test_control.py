"""Pausing a subject, and changing its tasks in bulk."""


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
