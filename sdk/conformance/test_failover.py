"""An agent that knows two sidecars, one of which falters, freezes or drains."""

from harness.waiting import LEASE, eventually


def test_reports_go_to_the_sidecar_that_the_worker_is_attached_to(
    start_agent, proxy, sidecar, subject
):
    agent = start_agent(proxy, sidecar)
    worker = agent.serve(subject)
    proxy.lose_reply_to("/v1/tasks")
    id = agent.do("submit", subject=subject, payload=1)["id"]
    attempt = worker.block()
    attempt.do("progress", value="halfway")
    attempt.returns("all the way")
    assert sidecar.ran_once(id) == "all the way"
    assert proxy.lost == 1
    assert proxy.carried("halfway")
    assert proxy.carried("all the way")


def test_a_report_that_went_elsewhere_still_frees_its_slot(
    start_agent, start_sidecar, proxy, sidecar, subject
):
    worker = start_agent(proxy, start_sidecar()).serve(subject)
    id = sidecar.submit(subject)
    attempt = worker.block()
    proxy.refuse("the result", 503)
    attempt.returns("the result")
    assert sidecar.ran_once(id) == "the result"
    eventually("the stop to be answered", lambda: proxy.carried("postpone"))


def test_a_task_and_a_lease_outlive_a_frozen_sidecar_and_its_waking(
    start_agent, start_sidecar, sidecar, subject
):
    own = start_sidecar()
    agent, rival_agent = start_agent(own, sidecar), start_agent()
    rival_agent.do("ping")
    worker = agent.serve(subject)
    holding = agent.start("lease", name=subject, ttl="9s")
    lease = holding.block()
    id = sidecar.submit(subject)
    attempt = worker.block()
    own.process.freeze()
    rival = rival_agent.serve(subject)
    next_in_line = rival_agent.start("lease", name=subject, wait="1m")
    sidecar.outlast_lease(subject, leases=1)
    sidecar.outlast_task(id, leases=1)

    own.process.thaw()
    sidecar.outlast_lease(subject, leases=1)
    assert next_in_line.is_quiet()
    lease.returns("kept")
    assert holding.value() == "kept"
    attempt.returns("survived")
    assert sidecar.ran_once(id) == "survived"
    assert rival.is_quiet()


def test_free_slots_are_filled_elsewhere_while_a_sidecar_drains(
    start_agent, start_sidecar, sidecar, subject
):
    own = start_sidecar("--drain-timeout", "10m")
    terms = {"concurrency": 2, "lease": LEASE, "semaphores": {subject: 9}}
    worker = start_agent(own, sidecar).serve(subject, **terms)
    ids = [sidecar.submit(subject, "before")]
    first = worker.block()
    own.process.terminate()
    eventually("the drain", lambda: own.request("GET", "/readyz").status == 503)
    ids += [sidecar.submit(subject, number) for number in range(2)]
    second = worker.block()
    sidecar.outlast_task(first.id, leases=1)
    assert worker.is_quiet()

    first.returns("done")
    third = worker.block()
    assert own.process.wait() == 0
    second.returns("done")
    third.returns("done")
    assert [sidecar.ran_once(id) for id in ids] == ["done"] * 3


def test_a_draining_sidecar_is_heard_until_another_comes_up(
    start_agent, start_sidecar, sidecar, subject
):
    own, other = start_sidecar("--drain-timeout", "10m"), start_sidecar()
    other.kill()
    worker = start_agent(own, other).serve(subject, concurrency=2)
    for number in range(2):
        sidecar.submit(subject, number)
    cancelled, running = worker.block(), worker.block()
    own.process.terminate()
    eventually("the drain", lambda: own.request("GET", "/readyz").status == 503)
    sidecar.post(f"/v1/tasks/{cancelled.id}/cancel")
    assert cancelled.do("stopped") == "cancelled"
    cancelled.returns()

    other.start()
    sidecar.submit(subject, "next")
    assert worker.block().payload == "next"
    running.returns("done")
    assert sidecar.ran_once(running.id) == "done"


def test_an_attempt_ends_though_all_its_reports_are_refused(start_agent, proxy, sidecar, subject):
    worker = start_agent(proxy).serve(subject, concurrency=2, lease="1h")
    for number in range(2):
        sidecar.submit(subject, number, attempts=1)
    refused, other = worker.block(), worker.block()
    proxy.refuse(str(refused.fence), 403)
    refused.returns("never stored")
    eventually("a failure to be tried too", lambda: proxy.refused >= 2)
    other.returns("unharmed")
    assert sidecar.ran_once(other.id) == "unharmed"
    assert sidecar.finished(refused.id)["state"] == "failed"

    sidecar.submit(subject, "next")
    assert worker.block().payload == "next"
