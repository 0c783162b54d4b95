"""How a handler ends, and how it is told to."""

from harness.waiting import LEASE, eventually

QUICK = ["10ms", "10ms"]


def test_an_error_is_retried_until_the_attempts_are_used_up(agent, subject):
    worker = agent.serve(subject)
    id = agent.do("submit", subject=subject, payload=1, attempts=2, backoff=QUICK)["id"]
    first = worker.block()
    first.raises("first fault")
    second = worker.block()
    assert (second.number, second.fence > first.fence) == (2, True)
    second.raises("second fault")
    assert "second fault" in agent.start("result", id=id).error("TaskFailed").message

    assert agent.do("retry", id=id)["generation"] == 2
    worker.block().returns("mended")
    assert agent.do("result", id=id) == "mended"


def test_giving_up_leaves_the_other_attempts_unused(agent, sidecar, subject):
    id = sidecar.submit(subject, attempts=5)
    agent.serve(subject).block().start("give_up", message="no such customer")
    task = sidecar.finished(id)
    assert (task["state"], task["attempts"]) == ("failed", 1)
    assert "no such customer" in task["error"]


def test_postponing_charges_no_attempt(agent, sidecar, subject):
    worker = agent.serve(subject)
    id = sidecar.submit(subject, "soon", attempts=1)
    for _ in range(3):
        worker.block().start("postpone", delay="10ms")
    worker.block().returns("done")
    assert sidecar.ran_once(id) == "done"

    later = sidecar.submit(subject, "later")
    worker.block().start("postpone", delay="1h")
    eventually("the delay to be stored", lambda: "not_before" in sidecar.task(later))
    assert sidecar.task(later)["attempts"] == 0


def test_a_worker_runs_as_many_as_its_concurrency(agent, sidecar, subject):
    ids = [sidecar.submit(subject, number) for number in range(4)]
    worker = agent.serve(subject, concurrency=3)
    running = [worker.block() for _ in range(3)]
    assert len(sidecar.get(f"/v1/tasks?subject={subject}&state=queued")) == 1
    for attempt in running:
        attempt.returns(attempt.payload)
    last = worker.block()
    last.returns(last.payload)
    assert [sidecar.ran_once(id) for id in ids] == [0, 1, 2, 3]


def test_cancellation_reaches_the_handler_and_frees_its_slot(agent, sidecar, subject):
    worker = agent.serve(subject)
    id = sidecar.submit(subject, "unwanted")
    attempt = worker.block()
    agent.do("cancel", id=id)
    assert attempt.do("stopped") == "cancelled"
    attempt.returns("too late")

    sidecar.submit(subject, "next")
    assert worker.block().payload == "next"
    assert sidecar.task(id)["state"] == "cancelled"


def test_the_attempt_timeout_reaches_the_handler(agent, sidecar, subject):
    worker = agent.serve(subject)
    id = agent.do("submit", subject=subject, payload=1, attempt_timeout="2s", attempts=1)["id"]
    assert worker.block().do("stopped") == "timed_out"
    assert sidecar.finished(id)["history"][0]["cause"] == "timed_out"


def test_the_progress_timeout_reaches_a_silent_handler(agent, sidecar, subject):
    worker = agent.serve(subject, progress_timeout="2s")
    id = sidecar.submit(subject, attempts=1)
    assert worker.block().do("stopped") == "timed_out"
    assert sidecar.finished(id)["state"] == "failed"


def test_lease_loss_reaches_the_handler_and_its_writes_are_refused(
    start_agent, start_sidecar, sidecar, subject
):
    own = start_sidecar()
    id = sidecar.submit(subject, backoff=QUICK)
    old = start_agent(own).serve(subject, lease=LEASE).block()
    own.process.freeze()
    new = start_agent().serve(subject, lease=LEASE).block()
    own.process.thaw()

    assert old.do("stopped") == "lease_lost"
    old.start("save_checkpoint", phase="late", pages=1).error("Stale")
    old.start("step", name="late").error("Stale")
    old.returns("from the old holder")
    new.returns("from the new holder")
    assert sidecar.finished(id)["result"] == "from the new holder"


def test_a_shutdown_waits_for_the_handler(agent, sidecar, subject):
    worker = agent.serve(subject)
    id = sidecar.submit(subject)
    attempt = worker.block()
    shutdown = agent.start("shutdown", timeout="1m")
    assert shutdown.is_quiet()
    attempt.returns("finished")
    shutdown.value()
    assert sidecar.task(id)["result"] == "finished"
    worker.value()


def test_a_shutdown_in_a_hurry_gives_the_task_back_uncharged(agent, sidecar, subject):
    id = sidecar.submit(subject, attempts=1)
    attempt = agent.serve(subject).block()
    shutdown = agent.start("shutdown", timeout="10ms")
    assert attempt.do("stopped") == "shutdown"
    attempt.raises("interrupted")
    shutdown.value()
    task = sidecar.task(id)
    assert (task["state"], task["attempts"]) == ("queued", 0)
