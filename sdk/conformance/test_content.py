"""Content arrives as it was sent, or is refused."""

import base64
import random

import pytest

INTEGERS = [2**53 - 1, 2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63), 2**64 - 1]


@pytest.fixture
def echo(agent, subject):
    agent.serve(subject, echo=True)
    return lambda payload: agent.do("submit_and_wait", subject=subject, payload=payload)


def test_json_comes_back_unchanged(echo):
    text = 'é e\u0301 😀 \u2028\u0085 \x00 \r\n\ndata: "\\ 9007199254740993'
    for payload in [None, False, 0, "", [], {}, 0.1, 5e-324, 1.5e300, text, {text: [None, text]}]:
        back = echo(payload)
        assert (back, type(back)) == (payload, type(payload))
    looks_special = {"__proto__": {"a": 1}, "result_base64": "AA==", "snake_case": 1, "at": "1"}
    assert echo(looks_special) == looks_special


def test_64_bit_integers_stay_exact(echo, sidecar, subject):
    assert echo({"ids": INTEGERS}) == {"ids": INTEGERS}
    (task,) = sidecar.get(f"/v1/tasks?subject={subject}")
    assert task["payload"] == task["result"] == {"ids": INTEGERS}


def test_what_json_cannot_hold_exactly_is_refused(agent, sidecar, subject):
    for bad in [2**64, -(2**63) - 1, float("nan"), float("inf"), "\ud800", b"nested bytes"]:
        agent.start("submit", subject=subject, payload=[bad]).error("InvalidInput")
    assert sidecar.get(f"/v1/tasks?subject={subject}") == []


def test_a_result_that_cannot_be_stored_fails_the_task_at_once(agent, sidecar, subject):
    worker = agent.serve(subject)
    for number, bad in enumerate([2**64, float("nan")]):
        id = sidecar.submit(subject, number)
        worker.block().returns({"total": bad})
        task = sidecar.finished(id)
        assert (task["state"], task["attempts"]) == ("failed", 1)
        assert "result" in task["error"]


def test_bytes_stay_bytes(echo, sidecar, subject):
    every = bytes(range(256))
    assert echo(every) == every
    (task,) = sidecar.get(f"/v1/tasks?subject={subject}")
    assert base64.b64decode(task["result_base64"]) == every
    assert echo(b"") == b""
    assert echo(b"[1]") == b"[1]"


def test_content_may_be_larger_than_a_broker_message(echo):
    # A bare comparison would have pytest print megabytes.
    for payload in [random.Random(1).randbytes(3 << 20), {"text": "long é😀" * 200_000}]:
        same = echo(payload) == payload
        assert same
