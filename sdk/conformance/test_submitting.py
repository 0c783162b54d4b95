"""Submitting, awaiting, and the errors on the way."""


def test_a_task_is_served_and_awaited(agent, subject):
    worker = agent.serve(f"{subject}.*")
    awaited = agent.start("submit_and_wait", subject=f"{subject}.double", payload={"n": 21})
    attempt = worker.block()
    assert (attempt.subject, attempt.payload, attempt.number) == (f"{subject}.double", {"n": 21}, 1)

    task = agent.do("status", id=attempt.id)
    assert (task["state"], task["fence"]) == ("running", attempt.fence)
    attempt.returns(42)
    assert awaited.value() == 42
    assert agent.do("result", id=attempt.id) == 42
    (listed,) = agent.do("tasks", subject=f"{subject}.>", state="succeeded")
    assert (listed["id"], listed["result"]) == (attempt.id, 42)


def test_content_fields_a_key_or_a_scope_decide_what_is_new(agent, subject):
    def submit(payload, **options):
        return agent.do("submit", subject=subject, payload=payload, **options)

    for first, again, options in [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {}),
        ({"a": 1, "b": 2}, {"a": 1, "b": 2}, {"scope": "second opinion"}),
        ({"doc": 7, "at": 1}, {"doc": 7, "at": 2}, {"key_fields": ["/doc"]}),
        ("order", "order", {"key": "order/7 é"}),
    ]:
        new = submit(first, **options)
        assert not new["duplicate"]
        assert submit(again, **options) == {"id": new["id"], "duplicate": True}
    agent.start("submit", subject=subject, payload="other", key="order/7 é").error("Conflict")


def test_refusals_are_typed_and_name_their_cause(agent, sidecar, subject, broker):
    refusal = agent.start("submit", subject="two words", payload=1).error("InvalidInput")
    assert "two words" in refusal.message
    assert "FencepostError" in refusal.classes
    refusal = agent.start("submit", subject=subject, payload=1, attempts=0).error("InvalidInput")
    assert (refusal.code, refusal.field) == ("invalid_input", "attempts")
    agent.start("submit", subject=subject, payload=1, delay="soon").error("InvalidInput")
    agent.start("serve", subject="two words").error("InvalidInput")
    agent.start("status", id=broker.cli("key", subject, "1")["id"]).error("NotFound")
    agent.start("retry", id=sidecar.submit(subject)).error("WrongState")


def test_each_way_to_have_no_result_has_its_own_error(agent, sidecar, subject):
    id = sidecar.submit(subject, "nobody serves this")
    agent.start("result", id=id, timeout="100ms").error("Timeout")
    assert agent.do("cancel", id=id)["state"] == "cancelled"
    assert id in agent.start("result", id=id).error("TaskCancelled").message
    agent.start("submit_and_wait", subject=subject, payload=1, deadline="1s").error("TaskExpired")


def test_a_lost_reply_makes_no_second_task_or_generation(start_agent, proxy, sidecar, subject):
    agent = start_agent(proxy)
    proxy.lose_reply_to("POST /v1/tasks")
    id = agent.do("submit", subject=subject, payload=1)["id"]
    assert [task["id"] for task in sidecar.get(f"/v1/tasks?subject={subject}")] == [id]

    proxy.lose_reply_to("/cancel")
    assert agent.do("cancel", id=id)["state"] == "cancelled"
    proxy.lose_reply_to("/retry")
    assert agent.do("retry", id=id)["generation"] == 2
    assert proxy.lost == 3
