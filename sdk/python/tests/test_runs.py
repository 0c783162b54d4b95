"""What the shared scenarios in sdk/conformance leave out."""

import pytest

import fencepost.testing
from conftest import DEADLINE, eventually
from fencepost import (
    Answer,
    Child,
    ChildFailed,
    InvalidInput,
    MustWait,
    Stale,
    WrongState,
)


@pytest.fixture
def claim(client, name):
    task = client.submit(name, None, budget={"cents": 5}, flat_after="1h", escalate_when_spent=True)
    yield client.claim(name, wait=DEADLINE, lease="10m")
    if task.status().state in ("queued", "running", "waiting"):
        task.cancel()


def test_a_claim_parks_and_hands_off_by_hand(client, name, claim):
    with pytest.raises(MustWait) as refusal:
        claim.charge("dear", "cents", 6)
    claim.park(refusal.value.wait)
    with pytest.raises(Stale):
        claim.spawn("late", [Child(name, 1)])
    [alarm] = eventually(lambda: [each for each in client.inbox() if each.run == claim.id])
    client.question(alarm.id).answer({"action": "raise", "by": 1}, "me")

    claim = client.claim(name, wait=DEADLINE, lease="10m")
    claim.charge("dear", "cents", 6)
    successor = claim.hand_off(Child(name, "next"), "tired")
    assert [(each.from_, each.to) for each in client.task(successor).handoffs()] == [
        (claim.id, successor)
    ]


def test_shared_children_and_expiry(client, name):
    shared = client.submit(f"{name}.shared", "same", key="k")

    def handler(_, attempt):
        late = Child(f"{name}.nobody", None, deadline=0.1, on_expiry="skip")
        with pytest.raises(ChildFailed, match="skipped"):
            attempt.call("late", late)
        children = [Child.shared(f"{name}.shared", "same", key="k"), Child.join(shared.id), late]
        return attempt.spawn("all", children).all()

    with client.worker(name, handler), client.worker(f"{name}.shared", str.upper):
        assert client.submit_and_wait(name, None, timeout=DEADLINE) == ["SAME", "SAME"]
    assert len(list(client.tasks(f"{name}.shared"))) == 1


def test_none_can_be_a_default(client, name):
    def handler(_, attempt):
        answer = attempt.ask("q", "Anyone?", default=None, deadline=0.1).answer()
        return answer == Answer(None, "default", None)

    with client.worker(name, handler):
        assert client.submit_and_wait(name, None, timeout=DEADLINE) is True


def test_an_answer_whose_reply_was_lost_counts(client, claim, monkeypatch):
    question = client.question(claim.ask("q", "Which?").id)
    exchange, lost = client._transport._exchange, []

    async def lose_the_first_reply(request, endpoint):
        reply = await exchange(request, endpoint)
        if not lost:
            lost.append(reply)
            raise ConnectionResetError
        return reply

    monkeypatch.setattr(client._transport, "_exchange", lose_the_first_reply)
    assert question.answer(("a", 1), "me").answer == lost[0]["answer"] == ["a", 1]
    with pytest.raises(WrongState, match="closed"):
        question.answer(("a", 1), "me")


def test_bad_input_is_named(client, name, claim):
    with pytest.raises(InvalidInput, match="takes a Child"):
        claim.spawn("s", [(name, 1)])
    with pytest.raises(InvalidInput, match="takes a Child"):
        claim.step("s", lambda: 1, undo=lambda: 2)
    with pytest.raises(TypeError, match="no option 'key'"):
        Child(name, 1, key="k")
    with pytest.raises(InvalidInput, match="must be JSON"):
        claim.ask("q", "This?", details=b"raw")
    with pytest.raises(InvalidInput, match="must be a list"):
        claim.ask("q", "This?", options="yes")
    assert len(client.task(claim.id).run().nodes) == 1


def test_a_spawn_of_ten_thousand():
    # On a broker of its own, so that the other tests don't share it with that many tasks.
    with fencepost.testing.dev(timeout=600) as running:
        client = running.client()
        client.submit("whole", None)
        claim = client.claim("whole", wait=DEADLINE, lease="10m")
        children = claim.spawn("parts", (Child("part", n) for n in range(10_000)))
        assert len(set(children.ids)) == 10_000
        assert client.task(children.ids[-1]).status().payload == 9_999
        with pytest.raises(MustWait):
            children.all()
