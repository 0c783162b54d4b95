"""Leases and limits as scoped blocks, and shared calls."""

from harness.waiting import LEASE, eventually


def test_a_lease_is_held_for_its_block_however_that_ends(agent, subject):
    name = f"{subject}/2026 Q4?é#%2F.md"
    holding = agent.start("lease", name=name, holder="the first", ttl="1h")
    first = holding.block()
    first.do("put", key="a/b", value=2**63)
    assert "the first" in agent.start("lease", name=name).error("Held").message

    waiting = agent.start("lease", name=name, wait="1m", ttl="1h")
    first.raises("the block failed")
    assert holding.error("Error").message == "the block failed"
    second = waiting.block()
    assert second.fence > first.fence
    assert second.do("get", key="a/b") == 2**63
    second.returns("its value")
    assert waiting.value() == "its value"
    agent.start("lease", name=name).block()


def test_a_name_that_a_url_would_drop_is_refused(agent):
    for name in ["", ".", ".."]:
        agent.start("lease", name=name).error("InvalidInput")


def test_a_lost_lease_tells_its_block_and_refuses_its_writes(agent, subject):
    holding = agent.start("lease", name=subject, ttl=LEASE)
    held = holding.block()
    assert agent.do("break_lease", name=subject) == held.fence
    assert held.do("stopped") == "broken"
    held.start("put", key="late", value=1).error("Stale")
    held.returns("as if all were well")
    holding.error("Stale")


def test_a_blocked_holder_keeps_its_lease_and_a_killed_one_frees_it(
    agent, start_agent, sidecar, subject, tmp_path
):
    for name, ttl in [(f"{subject}-long", "1h"), (subject, LEASE)]:
        held = agent.start("lease", name=name, ttl=ttl).block()
    held.start("stall", until=str(tmp_path / "never")).item()
    waiting = start_agent().start("lease", name=f"{subject}-long", wait="1m")
    sidecar.outlast_lease(subject, leases=2)
    assert waiting.is_quiet()
    agent.kill()
    waiting.block()


def test_a_lease_and_a_permit_survive_a_restart(start_agent, start_sidecar, sidecar, subject):
    def expiries():
        paths = [f"/v1/leases/{subject}", f"/v1/semaphores/{subject}"]
        return {sidecar.get(path)["holders"][0]["expires_at"] for path in paths}

    own = start_sidecar()
    agent = start_agent(own)
    holding = agent.start("lease", name=subject, ttl="1h")
    lease = holding.block()
    permitted = lease.start("semaphore", name=subject, permits=1, ttl="1h")
    permit = permitted.block()
    before = expiries()
    own.restart()
    eventually("both to be renewed", lambda: not expiries() & before)

    permit.returns("permit kept")
    assert permitted.value() == "permit kept"
    lease.do("put", key="written", value="afterwards")
    lease.returns("lease kept")
    assert holding.value() == "lease kept"
    assert sidecar.get(f"/v1/leases/{subject}")["holders"] == []


def test_a_holder_with_no_sidecar_counts_its_lease_as_lost(start_agent, start_sidecar, subject):
    own = start_sidecar()
    held = start_agent(own).start("lease", name=subject, ttl=LEASE).block()
    own.kill()
    assert held.do("stopped") == "expired"


def test_the_leader_is_followed(agent, subject):
    following = agent.start("follow_lease", name=subject)
    assert following.item() is None
    leader = agent.start("lease", name=subject, holder="first leader").block()
    assert following.item()["holder"] == "first leader"
    leader.returns()
    assert following.item() is None


def test_a_semaphore_lets_in_as_many_as_it_has_permits(agent, subject):
    terms = {"name": subject, "permits": 2, "ttl": "1h"}
    first, _ = (agent.start("semaphore", **terms).block() for _ in range(2))
    agent.start("semaphore", **terms).error("Held")
    waiting = agent.start("semaphore", **terms, wait="1m")
    first.returns()
    waiting.block()


def test_a_rate_limit_gives_its_burst_and_then_turns(agent, subject):
    hourly = {"name": subject, "count": 2, "per": "1h", "burst": 2}
    agent.do("rate_limit", **hourly)
    agent.do("rate_limit", **hourly)
    agent.start("rate_limit", **hourly, wait="1s").error("Held")
    for _ in range(3):
        agent.do("rate_limit", name=f"{subject}-quick", count=5, per="1s", wait="1m")


def test_a_shared_call_shares_its_answer_but_not_its_error(agent, start_agent, subject):
    terms = {"name": subject, "ttl": "1h"}
    failing = agent.start("shared_call", **terms)
    call = failing.block()
    other = start_agent()
    next_in_line = other.start("shared_call", **terms)
    assert next_in_line.is_quiet()
    call.raises("the service is down")
    failing.error("Error")

    call = next_in_line.block()
    sharing = agent.start("shared_call", **terms)
    call.returns({"price": 7})
    assert next_in_line.value() == sharing.value() == {"price": 7}
