"""Topics, the shared log and barriers."""


def test_each_group_handles_an_event_once(agent, subject):
    groups = [f"{subject}-billing", f"{subject}-mail"]
    workers = [agent.serve(f"{subject}.>", group=group) for group in groups]
    event = {"topic": f"{subject}.placed", "payload": {"order": 7}}
    published = agent.do("publish", **event)
    assert not published["duplicate"]
    assert agent.do("publish", **event) == {"id": published["id"], "duplicate": True}

    acknowledged = agent.start("acknowledged", id=published["id"])
    for group, worker in zip(groups, workers, strict=True):
        attempt = worker.block()
        assert (attempt.subject, attempt.payload) == (event["topic"], event["payload"])
        assert attempt.event == {"id": published["id"], "group": group}
        assert acknowledged.is_quiet()
        attempt.returns()
    assert acknowledged.value() is True

    for group, worker in zip(groups, workers, strict=True):
        agent.do("remove_group", group=group)
        worker.value()


def test_a_log_keeps_its_order_and_refuses_an_outdated_writer(agent, subject):
    assert agent.do("append", name=subject, value={"n": 2**63}, author="reader") == 1
    assert agent.do("append", name=subject, value=b"\xff", author="critic", if_version=1) == 2
    assert (
        agent.start("append", name=subject, value=3, if_version=1).error("WrongVersion").current
        == 2
    )
    entries = [(e["version"], e["author"], e["value"]) for e in agent.do("entries", name=subject)]
    assert entries == [(1, "reader", {"n": 2**63}), (2, "critic", b"\xff")]


def test_a_lost_reply_appends_nothing_twice(start_agent, proxy, sidecar, subject):
    agent = start_agent(proxy)
    for version, options in [(1, {}), (2, {"if_version": 1})]:
        proxy.lose_reply_to(f"POST /v1/shared-logs/{subject}/entries")
        assert agent.do("append", name=subject, value="the same", **options) == version
    assert agent.do("append", name=subject, value="the same") == 3
    assert (proxy.lost, sidecar.get(f"/v1/shared-logs/{subject}")["version"]) == (2, 3)


def test_a_log_is_followed_across_a_restart(start_agent, start_sidecar, sidecar, subject):
    def append(value):
        sidecar.post(f"/v1/shared-logs/{subject}/entries", value=value)

    own = start_sidecar()
    append("skipped")
    append("before")
    following = start_agent(own).start("follow_log", name=subject, start=2)
    assert following.item()["value"] == "before"
    own.kill()
    append("meanwhile")
    own.start()
    append("after")
    assert [following.item()["value"] for _ in range(2)] == ["meanwhile", "after"]


def test_a_barrier_completes_or_names_who_is_missing(agent, subject):
    terms = {"party_names": ["legal", "qa"], "deadline": "1h"}
    assert agent.do("arrive", name=subject, party="qa", value="green", **terms)["state"] == "open"
    waiting = agent.start("await_barrier", name=subject)
    agent.start("arrive", name=subject, party="qa", value="red").error("Conflict")
    agent.do("arrive", name=subject, party="legal", value="fine")
    outcome = waiting.value()
    assert outcome["state"] == "complete"
    assert [(a["party"], a["value"]) for a in outcome["arrivals"]] == [
        ("qa", "green"),
        ("legal", "fine"),
    ]

    agent.do("arrive", name=f"{subject}-late", party="qa", **terms | {"deadline": "1s"})
    outcome = agent.do("await_barrier", name=f"{subject}-late")
    assert (outcome["state"], outcome["missing"]) == ("expired", ["legal"])


def test_a_wait_for_a_barrier_that_stays_open_times_out(agent, subject):
    agent.do("arrive", name=subject, party="qa", parties=2, deadline="1h")
    error = agent.start("await_barrier", name=subject, timeout="50ms").error("Timeout")
    assert "still open" in error.message
    agent.do("arrive", name=subject, party="legal")
    assert agent.do("await_barrier", name=subject, timeout="1m")["state"] == "complete"
