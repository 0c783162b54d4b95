"""Steps and checkpoints."""

import pytest


def test_after_kill_9_a_recorded_step_is_replayed_and_an_open_one_keeps_its_key(
    agent, start_agent, sidecar, subject
):
    id = sidecar.submit(subject)
    first = agent.serve(subject).block()
    assert first.do("checkpoint") is None
    charge = first.start("step", name="charge/1 é", input={"cents": 500})
    charge.block().returns({"receipt": 2**63})
    assert charge.value() == {"receipt": 2**63}
    first.do("save_checkpoint", phase="charged", pages=3)
    key = first.start("step", name="ship").block().key
    agent.kill()

    second = start_agent().serve(subject).block()
    assert second.do("checkpoint") == {"phase": "charged", "pages": 3}
    assert second.do("step", name="charge/1 é", input={"cents": 500}) == {"receipt": 2**63}
    ship = second.start("step", name="ship")
    effect = ship.block()
    assert effect.key == key
    effect.returns(b"\xff label")
    assert ship.value() == second.do("step", name="ship") == b"\xff label"
    second.returns()
    assert sidecar.finished(id)["state"] == "succeeded"


@pytest.mark.parametrize("happened", [True, False])
def test_an_unsafe_step_in_doubt_stops_the_task_until_it_is_settled(
    agent, start_agent, sidecar, subject, happened
):
    email = {"name": "email", "unsafe_to_repeat": True}
    id = sidecar.submit(subject)
    agent.serve(subject).block().start("step", **email).block()
    agent.kill()

    heir = start_agent()
    worker = heir.serve(subject)
    second = worker.block()
    second.start("step", **email).error("OutcomeUnknown")
    second.returns("the handler swallowed the error")
    assert sidecar.finished(id)["state"] == "failed"
    assert [(s["name"], s["state"]) for s in heir.do("steps", id=id)] == [("email", "unknown")]

    settlement = {"result": "message 81"} if happened else {"not_done_run": 1}
    heir.do("settle", id=id, name="email", **settlement)
    step = worker.block().start("step", **email)
    if not happened:
        step.block().returns("message 81")
    assert step.value() == "message 81"


def test_an_unsafe_steps_error_is_doubt_unless_it_was_not_done(agent, sidecar, subject):
    id = sidecar.submit(subject)
    attempt = agent.serve(subject).block()
    step = attempt.start("step", name="email", unsafe_to_repeat=True)
    effect = step.block()
    effect.do("not_done")
    effect.raises("connection refused")
    assert step.error("Error").message == "connection refused"

    step = attempt.start("step", name="email", unsafe_to_repeat=True)
    step.block().raises("no answer")
    step.error("OutcomeUnknown")
    assert sidecar.finished(id)["state"] == "failed"


def test_a_step_with_other_input_fails_the_task(agent, sidecar, subject):
    id = sidecar.submit(subject)
    attempt = agent.serve(subject).block()
    attempt.start("step", name="charge", input=500).block().returns()
    attempt.start("step", name="charge", input=600).error("Conflict")
    assert sidecar.finished(id)["history"][0]["cause"] == "step_mismatch"


def test_lost_replies_put_no_unsafe_step_in_doubt(start_agent, proxy, sidecar, subject):
    id = sidecar.submit(subject)
    attempt = start_agent(proxy).serve(subject).block()
    proxy.lose_reply_to("/email/begin")
    step = attempt.start("step", name="email", unsafe_to_repeat=True)
    effect = step.block()
    proxy.lose_reply_to("/email/complete")
    effect.returns("sent")
    assert step.value() == "sent"
    assert proxy.lost == 2
    assert [step["runs"] for step in sidecar.get(f"/v1/tasks/{id}/steps")] == [1]
