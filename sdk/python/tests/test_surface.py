"""The methods that turn replies into Python objects, once each."""

from datetime import datetime, timezone

import pytest

from conftest import DEADLINE
from fencepost import GiveUp, Held, OutcomeUnknown, Stale, TaskCancelled, Timeout, WrongVersion


def test_tasks_and_claims(client, name):
    assert client.claim(name) is None
    task = client.submit(name, b"raw", attempts=2)
    assert (task.duplicate, client.submit(name, b"raw").duplicate) == (False, True)
    with pytest.raises(Timeout, match="still queued"):
        task.result(0.01)

    claim = client.claim(name, wait=DEADLINE, lease="1m", name="me")
    assert (claim.id, claim.number, claim.payload) == (task.id, 1, b"raw")
    assert claim.deadline > datetime.now(timezone.utc)
    claim.heartbeat({"page": 1})
    assert next(seen for seen in task.follow() if seen.progress).holder == "me"
    assert task.cancel().history[0].cause == "cancelled"
    with pytest.raises(TaskCancelled):
        task.result()
    with pytest.raises(Stale):
        claim.complete(1)

    assert task.retry().generation == 2
    client.claim(name, wait=DEADLINE).postpone()
    task.under(client.claim(name, wait=DEADLINE).fence).complete(b"done")
    assert [seen.result for seen in client.tasks(name, state="succeeded")] == [b"done"]
    assert [seen.result for seen in client.tasks(name, content=False)] == [None]


def test_settling_a_step(client, name):
    task = client.submit(name, None)
    with pytest.raises(OutcomeUnknown):
        client.claim(name, wait=DEADLINE).step("send", lambda: 1 / 0, unsafe_to_repeat=True)
    [step] = task.steps()
    assert (step.state, step.error) == ("unknown", "ZeroDivisionError: division by zero")
    task.settle_step("send", result=None)
    claim = client.claim(name, wait=DEADLINE)
    assert claim.step("send", lambda: 1 / 0, unsafe_to_repeat=True) is None
    claim.fail("enough", retry=False)
    assert "enough" in task.wait(DEADLINE).error


def test_leases_and_limits(client, name):
    lease = client.lease(name, holder="me")
    holders = lease.follow()
    assert next(holders) is None
    held = lease.acquire()
    assert next(holders).holder == "me"
    with pytest.raises(Held):
        lease.acquire()
    owner = lease.under(held.fence)
    owner.renew()
    owner.put("k", None)
    assert (held.get("k", 1), held.get("absent", 1)) == (None, 1)
    held.release()
    assert held.lost is None
    assert [each.fence for each in client.leases() if each.name == name] == [held.fence]

    client.rate_limit(name, 1, "1h").acquire()
    with pytest.raises(Held), client.rate_limit(name, 1, "1h", wait="1m"):
        pass

    answers = [client.shared_call(name, lambda n=n: (n,), ttl="1h") for n in range(2)]
    assert [(each.value, each.hit) for each in answers] == [([0], False), ([0], True)]


def test_topics(client, name):
    def handler(payload, attempt):
        raise GiveUp(f"{attempt.event.group} got {payload} on {attempt.subject}")

    assert client.create_group(f"{name}.>", name, backoff=(1, 2)).backoff == ["1s", "2s"]
    assert name in [group.name for group in client.groups()]
    with client.subscriber(f"{name}.>", name, handler, attempts=3, concurrency=2) as subscriber:
        event = client.publish(f"{name}.paid", 7)
        [receipt] = event.wait(DEADLINE).groups
        assert f"{name} got 7 on {name}.paid" in receipt.error
        assert [task.event.id for task in client.group_tasks(name, state="failed")] == [event.id]
        assert event.status(groups=["a b&c"]).missing == ["a b&c"]
        assert client.event(event.id).payload() == 7
        client.remove_group(name)
        subscriber.ended()


def test_the_shared_log_and_barriers(client, name):
    log = client.shared_log(name, author="me")
    assert [log.append("a"), log.append(b"b", if_version=1), log.head()] == [1, 2, 2]
    with pytest.raises(WrongVersion) as refusal:
        log.append("c", if_version=0)
    assert refusal.value.current == 2
    assert [(entry.author, entry.value) for entry in log.entries(to=1)] == [("me", "a")]
    assert next(log.follow(2)).value == b"b"

    barrier = client.barrier(name, party_names=["a", "b"], deadline="1h")
    assert barrier.open().missing == ["a", "b"]
    barrier.arrive("a", 1)
    with pytest.raises(Timeout):
        barrier.wait(0.01)
    client.barrier(name).arrive("b")
    assert [arrival.value for arrival in barrier.wait().arrivals] == [1, None]
    assert barrier.status().state == "complete"
