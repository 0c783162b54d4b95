"""Agents that block, freeze or die."""

from harness.waiting import LEASE


def idle_rival(start_agent, sidecar, subject):
    """A second worker, which has shown that it would take any task that came free."""
    rival = start_agent().serve(subject, lease=LEASE)
    id = sidecar.submit(subject, "a warm-up")
    warm_up = rival.block()
    assert warm_up.id == id
    warm_up.returns()
    sidecar.ran_once(id)
    return rival


def test_d2_a_handler_that_blocks_for_five_leases_starts_once(
    agent, start_agent, sidecar, subject, tmp_path
):
    id = sidecar.submit(subject)
    attempt = agent.serve(subject, lease=LEASE).block()
    stall = attempt.start("stall", until=str(tmp_path / "go"))
    stall.item()
    rival = idle_rival(start_agent, sidecar, subject)

    sidecar.outlast_task(id, leases=5)
    (tmp_path / "go").touch()
    attempt.returns("slow but sure")
    assert sidecar.ran_once(id) == "slow but sure"
    assert rival.is_quiet()


def test_d2_a_killed_agents_task_is_taken_over_before_its_lease_ends(
    agent, start_agent, sidecar, subject, tmp_path
):
    # Neither this lease nor this backoff could pass before the test gives up.
    id = sidecar.submit(subject, backoff=["1h", "1h"])
    first = agent.serve(subject, lease="1h").block()
    first.start("stall", until=str(tmp_path / "never")).item()
    rival = idle_rival(start_agent, sidecar, subject)

    agent.kill()
    second = rival.block()
    assert (second.id, second.number, second.fence > first.fence) == (id, 2, True)
    second.returns("taken over")
    assert sidecar.finished(id)["result"] == "taken over"


def others_do_new_work(start_agent, sidecar, subject):
    ids = [sidecar.submit(subject, number, attempts=1) for number in range(6)]
    other = start_agent()
    other.serve(subject, echo=True)
    assert [sidecar.ran_once(id) for id in ids] == list(range(6))
    other.do("shutdown")


def starts_no_old_offer_and_works_again(worker, sidecar, subject):
    sidecar.submit(subject, "afterwards")
    assert worker.block().payload == "afterwards"
    assert worker.is_quiet()


def test_s3_a_frozen_agents_new_work_goes_to_others(agent, start_agent, sidecar, subject):
    worker = agent.serve(subject, concurrency=4, lease="1h")
    agent.process.freeze()
    others_do_new_work(start_agent, sidecar, subject)
    agent.process.thaw()
    starts_no_old_offer_and_works_again(worker, sidecar, subject)


def test_s3_a_blocked_agent_keeps_its_task_but_takes_no_more(
    driver, agent, start_agent, sidecar, subject, tmp_path
):
    worker = agent.serve(subject, concurrency=4, lease=LEASE)
    first = sidecar.submit(subject, "first")
    attempt = worker.block()
    attempt.start("stall", until=str(tmp_path / "go")).item()
    # A blocked thread holds up no others, so that agent has to be frozen.
    if driver == "python":
        agent.process.freeze()
    others_do_new_work(start_agent, sidecar, subject)

    (tmp_path / "go").touch()
    agent.process.thaw()
    attempt.returns("kept")
    assert sidecar.ran_once(first) == "kept"
    starts_no_old_offer_and_works_again(worker, sidecar, subject)
