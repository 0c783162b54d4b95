"""Runs: children, sleep, questions, budgets, handoffs and sagas."""

from harness.waiting import eventually


def child(subject, payload=None, **options):
    return {"subject": subject, "payload": payload} | options


def parks(sidecar, attempt, op, /, **args):
    """Makes a call that has to wait, and so is never answered in this attempt."""
    call = attempt.start(op, **args)
    eventually(
        f"{op} to park the task",
        lambda: sidecar.task(attempt.id)["state"] == "waiting" or not call.is_quiet(),
    )
    assert call.is_quiet(), call.messages


def in_inbox(agent, run):
    """The run's one open question, once it has reached people."""
    (question,) = eventually(
        "a question", lambda: [q for q in agent.do("inbox") if q["run"] == run]
    )
    return question


def test_a_parent_with_one_slot_awaits_children_on_its_own_subject(agent, sidecar, subject):
    spawn = {"name": "parts/1 é", "children": [child(subject, 2**63), child(subject, b"\xff")]}
    id = sidecar.submit(subject, "whole", attempts=1)
    worker = agent.serve(subject)
    parent = worker.block()
    parent.start("step", name="plan").block().returns("in two")
    ids = parent.do("spawn", **spawn)
    parent.start("spawn", **spawn, then="all")
    for _ in ids:
        part = worker.block()
        assert sidecar.task(id)["state"] == "waiting"
        status = agent.do("status", id=part.id)
        assert (status["parent"], status["run"]) == (id, id)
        part.returns(part.payload)

    parent = worker.block()
    assert (parent.id, parent.number) == (id, 1)
    assert parent.do("step", name="plan") == "in two"
    assert parent.do("spawn", **spawn) == ids
    assert parent.do("spawn", **spawn, then="all") == [2**63, b"\xff"]
    parent.returns("joined")
    assert sidecar.ran_once(id) == "joined"
    tree = [(node["id"], node["edge"]) for node in agent.do("run", id=id)["nodes"]]
    assert tree == [(id, "root"), (ids[0], "child"), (ids[1], "child")]


def test_a_parked_parent_outlives_its_agent_and_its_sidecar(
    start_agent, start_sidecar, sidecar, subject
):
    call = {"name": "read", "child": child(f"{subject}.read", "page")}
    own = start_sidecar()
    agent = start_agent(own)
    id = sidecar.submit(subject, attempts=1)
    parks(sidecar, agent.serve(subject).block(), "call", **call)
    agent.kill()
    own.kill()

    heir = start_agent()
    heir.serve(f"{subject}.read", echo=True)
    parent = heir.serve(subject).block()
    parent.returns(parent.do("call", **call))
    assert sidecar.ran_once(id) == "page"


def test_any_and_some_take_the_first_results_and_the_rest_can_be_cancelled(agent, sidecar, subject):
    subjects = [f"{subject}.{name}" for name in ["never", "second", "first"]]
    spawn = {"name": "race", "children": [child(each, each) for each in subjects]}
    sidecar.submit(subject)
    worker = agent.serve(subject)
    parks(sidecar, worker.block(), "spawn", **spawn, then="any")
    agent.serve(subjects[2], echo=True)
    parent = worker.block()
    assert parent.do("spawn", **spawn, then="any") == subjects[2]
    parks(sidecar, parent, "spawn", **spawn, then="some", need=2)
    agent.serve(subjects[1], echo=True)

    parent = worker.block()
    assert parent.do("spawn", **spawn, then="any") == subjects[2]
    assert sorted(parent.do("spawn", **spawn, then="some", need=2)) == sorted(subjects[1:])
    parent.do("spawn", **spawn, then="cancel")
    ends = parent.do("spawn", **spawn, then="join", need="ended")
    states = [(end["index"], end["state"]) for end in ends]
    assert states == [(0, "cancelled"), (1, "succeeded"), (2, "succeeded")]


def test_a_failed_child_makes_its_parent_give_up(agent, sidecar, subject):
    call = {"name": "read", "child": child(subject, "page", attempts=1)}
    id = sidecar.submit(subject, attempts=3)
    worker = agent.serve(subject)
    worker.block().start("call", **call)
    worker.block().raises("no such page")
    parent = worker.block()
    assert "no such page" in parent.start("call", **call).error("ChildFailed").message
    parent.start("reraise")
    task = sidecar.finished(id)
    assert (task["state"], task["attempts"]) == ("failed", 1)


def test_a_sleep_holds_no_slot_and_is_replayed_once_it_is_over(agent, sidecar, subject):
    id = sidecar.submit(subject)
    worker = agent.serve(subject)
    attempt = worker.block()
    nap = attempt.start("sleep", name="nap", duration="500ms")
    # On a slow machine it may be over before it has parked.
    eventually("the nap to end", lambda: not (worker.is_quiet() and nap.is_quiet()))
    attempt = worker.block() if nap.is_quiet() else attempt
    attempt.do("sleep", name="nap", duration="500ms")
    parks(sidecar, attempt, "sleep", name="night", duration="10m")

    sidecar.submit(subject, "next")
    assert worker.block().payload == "next"
    assert agent.do("cancel", id=id)["state"] == "cancelled"


def test_a_parent_answers_one_question_and_passes_another_to_a_person(agent, sidecar, subject):
    join = {"name": "write", "children": [child(subject, "essay")], "then": "next"}
    tone = {"name": "tone", "prompt": "Which tone?", "details": {"due_at": "noon"}}
    size = {"name": "size", "prompt": "How long?", "options": [{"max_words": 5}, "any"]}
    id = sidecar.submit(subject)
    worker = agent.serve(subject)
    worker.block().start("spawn", **join)
    worker.block().start("ask", **tone, then="answer")

    parent = worker.block()
    asked = parent.do("spawn", **join)["question"]
    assert (asked["prompt"], asked["details"]) == ("Which tone?", {"due_at": "noon"})
    parent.do("answer", question=asked["id"], answer={"tone_of_voice": "dry"})
    parent.start("spawn", **join)

    writer = worker.block()
    answer = writer.do("ask", **tone, then="answer")
    assert answer.pop("signer", None) is None
    assert answer == {"value": {"tone_of_voice": "dry"}, "answerer": "task", "by": id}
    second = writer.do("ask", **size)
    writer.start("ask", **size, then="answer")

    parent = worker.block()
    assert parent.do("spawn", **join)["question"]["id"] == second
    parent.do("pass_up", question=second)
    parks(sidecar, parent, "spawn", **join)
    assert in_inbox(agent, id)["options"] == size["options"]
    agent.start("answer_question", id=second, answer="epic", by="editor").error("InvalidInput")
    agent.do("answer_question", id=second, answer={"max_words": 5}, by="editor")

    writer = worker.block()
    answer = writer.do("ask", **size, then="answer")
    assert answer.pop("signer", None) is None
    assert answer == {"value": {"max_words": 5}, "answerer": "person", "by": "editor"}
    writer.returns("five dry words")
    (end,) = worker.block().do("spawn", **join)["children"]
    assert end["result"] == "five dry words"
    assert {q["id"] for q in agent.do("questions") if q["run"] == id} == {asked["id"], second}


def test_an_approval_covers_exactly_what_was_asked(agent, sidecar, subject):
    refund = {"name": "refund", "prompt": "Refund this?"}
    id = sidecar.submit(subject)
    worker = agent.serve(subject)
    parks(sidecar, worker.block(), "approve", **refund, action={"cents": 500})
    first = in_inbox(agent, id)
    assert (first["kind"], first["details"]) == ("approval", {"cents": 500})
    agent.do("answer_question", id=first["id"], answer=True, by="treasurer")
    agent.start("answer_question", id=first["id"], answer=False, by="auditor").error("WrongState")
    assert agent.do("question", id=first["id"])["answered_by"] == "treasurer"

    attempt = worker.block()
    assert attempt.do("approve", **refund, action={"cents": 500}) is True
    parks(sidecar, attempt, "approve", **refund, action={"cents": 900})
    agent.do("answer_question", id=in_inbox(agent, id)["id"], answer=False, by="treasurer")
    assert worker.block().do("approve", **refund, action={"cents": 900}) is False


def test_a_charge_counts_once_and_a_spent_budget_stops_the_run(agent, sidecar, subject):
    id = agent.do("submit", subject=subject, payload=None, budget={"gpu_ms": 100})["id"]
    attempt = agent.serve(subject).block()
    for _ in range(2):
        attempt.do("charge", name="draft", unit="gpu_ms", amount=80)
    attempt.do("refund", name="draft", amount=20)
    attempt.start("charge", name="credit", unit="gpu_ms", amount=-1).error("InvalidInput")
    attempt.do("advance", progress=3)
    run = agent.do("run", id=id)
    assert (run["budget"]["gpu_ms"], run["progress"]) == ({"spent": 60, "limit": 100}, 3)
    assert run["nodes"][0]["spent"]["gpu_ms"] == 60

    # The stop may reach the handler before the refusal does.
    attempt.start("charge", name="polish", unit="gpu_ms", amount=41)
    task = sidecar.finished(id)
    assert task["state"] == "failed"
    assert "gpu_ms" in task["error"]
    assert in_inbox(agent, id)["trouble"] == "budget_spent"


def test_a_handoff_carries_a_checkpoint_and_a_repeated_reason_is_a_loop(agent, sidecar, subject):
    id = sidecar.submit(subject, "draft")
    worker = agent.serve(subject)
    writer = worker.block()
    assert writer.hop is None
    onward = {"to": child(subject, "review"), "reason": "needs a review"}
    handoff = writer.start("hand_off", **onward, phase="drafted", pages=3)

    reviewer = worker.block()
    assert reviewer.hop == {"from": id, "reason": "needs a review", "rejected": False}
    assert reviewer.do("checkpoint") == {"phase": "drafted", "pages": 3}
    assert agent.do("status", id=id)["handed_to"] == reviewer.id
    reviewer.start("hand_off", to=child(subject, "again"), reason="needs a review").error("Loop")
    reviewer.returns("approved")
    assert agent.do("result", id=id) == "approved"
    (hop,) = agent.do("handoffs", id=id)
    assert (hop["to"], hop["state"]) == (reviewer.id, "succeeded")
    assert all(hop[fact] for fact in ["offered_at", "claimed_at", "finished_at"])
    assert handoff.is_quiet()


def test_a_rejected_result_is_done_again_but_not_for_the_same_reason(agent, sidecar, subject):
    spawn = {"name": "write", "children": [child(subject, "essay")]}
    id = sidecar.submit(subject, attempts=3)
    worker = agent.serve(subject)
    worker.block().start("spawn", **spawn, then="all")
    first = worker.block()
    first.returns("a long essay")
    rejection = {"child": first.id, "reason": "too long"}
    worker.block().start("reject_child", **rejection, then="any")

    second = worker.block()
    assert second.payload == "essay"
    assert second.hop == {"from": first.id, "reason": "too long", "rejected": True}
    second.returns("a longer essay")
    parent = worker.block()
    assert parent.do("reject_child", **rejection, then="any") == "a longer essay"
    parent.start("reject_child", child=second.id, reason="too long").error("Loop")
    parent.start("reraise")
    task = sidecar.finished(id)
    assert (task["state"], task["attempts"]) == ("failed", 1)


def test_after_cancellation_steps_are_undone_in_reverse(agent, sidecar, subject):
    id = sidecar.submit(subject)
    attempt = agent.serve(subject).block()
    for name in ["flight", "hotel"]:
        step = attempt.start("step", name=name, undo=child(f"{subject}.undo", {"booking_of": name}))
        step.block().returns(f"{name} 7")
        step.value()
    parks(sidecar, attempt, "sleep", name="until the trip", duration="10m")
    agent.do("cancel", id=id)

    undoer = agent.serve(f"{subject}.undo", concurrency=2)
    for name in ["hotel", "flight"]:
        undo = undoer.block()
        told = [undo.payload[field] for field in ["task", "step", "input", "result"]]
        assert told == [id, name, {"booking_of": name}, f"{name} 7"]
        assert undoer.is_quiet()
        undo.returns()
