"""Which task starts first."""


def test_a_worker_starts_tasks_by_priority(agent, subject):
    levels = ["low", "normal", "high"]
    ids = [agent.do("submit", subject=subject, payload=it, priority=it)["id"] for it in levels]
    assert [agent.do("status", id=id)["priority"] for id in ids] == levels
    worker = agent.serve(subject, concurrency=1)
    for level in reversed(levels):
        attempt = worker.block()
        assert attempt.payload == level
        attempt.returns(None)

    refusal = agent.start("submit", subject=subject, payload=1, priority="top")
    assert refusal.error("InvalidInput").field == "priority"
