"""Setting a schedule, and what its handler sees."""


def test_a_schedule_fires_with_its_tick_and_is_paused_and_removed(agent, subject):
    worker, name = agent.serve(subject), f"{subject}/é"
    terms = {"time_zone": "Asia/Tokyo", "grace": "5m", "skip_overlap": True, "attempts": 2}
    made = agent.do(
        "set_schedule", name=name, cron="* * * * * *", subject=subject, payload={"a_b": 1}, **terms
    )
    assert (made["time_zone"], made["grace"], made["max_attempts"]) == ("Asia/Tokyo", "5m", 2)
    attempt = worker.block()
    assert (attempt.payload, attempt.tick["schedule"]) == ({"a_b": 1}, name)
    assert attempt.tick["at"] >= made["next_at"]

    def do(method):
        return agent.do("schedule", name=name, method=method)

    assert do("pause")["paused"] and do("status")["payload"] == {"a_b": 1}
    assert name in [each["name"] for each in agent.do("schedules")]
    assert not do("resume")["paused"]
    assert [do("remove"), do("remove")] == [True, False]
    attempt.returns(1)
