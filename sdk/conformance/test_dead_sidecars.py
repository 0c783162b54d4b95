"""Sidecars that stop or die, and replies that are lost."""

import pytest

from harness.waiting import LEASE, eventually


@pytest.mark.parametrize("through", ["the restarted one", "another"])
def test_a_task_outlives_its_sidecar_by_several_leases(
    start_agent, start_sidecar, sidecar, subject, through
):
    own = start_sidecar()
    agent = start_agent(own) if through == "the restarted one" else start_agent(own, sidecar)
    worker = agent.serve(subject, lease=LEASE)
    id = sidecar.submit(subject)
    attempt = worker.block()
    own.restart() if through == "the restarted one" else own.kill()

    # The rival comes once renewals have resumed, so that the restart need not be quick.
    sidecar.outlast_task(id, leases=1)
    rival_agent = start_agent()
    rival = rival_agent.serve(subject, lease=LEASE)
    sidecar.outlast_task(id, leases=2)
    attempt.returns("survived")
    assert sidecar.ran_once(id) == "survived"
    assert rival.is_quiet()

    rival_agent.do("shutdown")
    sidecar.submit(subject, "next")
    assert worker.block().payload == "next"


def test_a_result_waits_for_the_sidecar_to_come_back(start_agent, start_sidecar, sidecar, subject):
    own = start_sidecar()
    agent = start_agent(own)
    worker = agent.serve(subject, lease="1h")
    awaited = agent.start("submit_and_wait", subject=subject, payload=1)
    attempt = worker.block()
    own.kill()
    attempt.returns("kept")
    submitted = agent.start("submit", subject=f"{subject}.meanwhile", payload=1)
    assert submitted.is_quiet()
    own.start()

    assert awaited.value() == sidecar.ran_once(attempt.id) == "kept"
    assert not submitted.value()["duplicate"]
    assert worker.is_quiet()


def test_progress_is_followed_across_a_restart(start_agent, start_sidecar, sidecar, subject):
    own = start_sidecar()
    agent = start_agent(own)
    id = sidecar.submit(subject)
    attempt = agent.serve(subject, lease="1h").block()
    following = agent.start("follow", id=id)
    assert following.item()["state"] == "running"
    attempt.do("progress", value={"page": 1})
    assert following.item()["progress"] == {"page": 1}

    own.restart()
    attempt.do("progress", value={"page": 2})
    assert following.item()["progress"] == {"page": 2}
    attempt.returns("read")
    assert following.item()["result"] == "read"
    following.value()


def test_s2_sigterm_lets_the_running_task_finish_and_the_queued_run_elsewhere(
    start_agent, start_sidecar, sidecar, subject
):
    own = start_sidecar()
    worker = start_agent(own).serve(subject, lease=LEASE)
    running = sidecar.submit(subject, "running", attempts=1)
    attempt = worker.block()
    queued = [sidecar.submit(subject, number, attempts=1) for number in range(5)]
    own.process.terminate()
    eventually("the drain", lambda: own.request("GET", "/readyz").status == 503)

    attempt.do("progress", value="still here")
    eventually("the progress", lambda: sidecar.task(running).get("progress") == "still here")
    attempt.returns("finished")
    assert sidecar.ran_once(running) == "finished"
    assert own.process.wait() == 0

    start_agent().serve(subject, echo=True)
    assert [sidecar.ran_once(id) for id in queued] == list(range(5))
    assert worker.is_quiet()


def test_lost_replies_to_a_worker_start_nothing_twice(start_agent, proxy, sidecar, subject):
    worker = start_agent(proxy).serve(subject)
    proxy.lose_reply_to("/take")
    id = sidecar.submit(subject)
    attempt = worker.block()
    proxy.lose_reply_to("the only result")
    attempt.returns("the only result")
    assert sidecar.ran_once(id) == "the only result"

    sidecar.submit(subject, "next")
    assert worker.block().payload == "next"
    eventually("both replies to be lost", lambda: proxy.lost == 2)
