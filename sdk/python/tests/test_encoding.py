from datetime import timedelta
from decimal import Decimal

import pytest

from fencepost import Checkpoint, File, InvalidInput, TaskFailed


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def cyclic():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    "value",
    [None, 2**64 - 1, -(2**63), 0.1, 1e300, "é\u2028😀\0\r\n", {"": [True]}, b"", b"\xff\0{}"],
)
def test_values_come_back_unchanged(client, name, value):
    with client.worker(name, lambda payload: payload):
        result = client.submit_and_wait(name, value, timeout=60)
    assert (result, type(result)) == (value, type(value))


def test_the_deepest_and_a_large_value_come_back(client, name):
    with client.worker(name, lambda payload: payload):
        for value in nested(100), bytes(range(256)) * 12_000, "é" * 300_000:
            assert client.submit_and_wait(name, value, timeout=60) == value


@pytest.mark.parametrize(
    "value, cause",
    [
        ({"ids": [1, 2**64]}, "at '/ids/1' is an integer outside 64 bits"),
        (-(2**63) - 1, "outside 64 bits"),
        ([float("nan")], "NaN"),
        (float("-inf"), "infinity"),
        ("a\udc80", "lone surrogate U.DC80"),
        ({"\ud800": 1}, "lone surrogate U.D800"),
        ({1: "a"}, "key of type int"),
        ({None: "a"}, "key of type NoneType"),
        ({"a": b"x"}, "is bytes"),
        ({1}, "type set"),
        (Decimal(1), "type Decimal"),
        (nested(101), "100 levels"),
        (cyclic(), "contains itself"),
    ],
)
def test_what_json_would_change_is_refused(client, name, value, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        client.submit(name, value)
    assert refusal.value.field == "payload"
    assert list(client.tasks(name)) == []


def test_a_bad_result_fails_its_task_at_once(client, name):
    with client.worker(name, lambda _: {1: 2}), pytest.raises(TaskFailed, match="key of type int"):
        client.submit_and_wait(name, None, timeout=60)
    assert [task.attempts for task in client.tasks(name)] == [1]


def test_an_error_with_a_lone_surrogate_is_reported(client, name):
    def handler(_):
        raise OSError("no file \udcff")

    with client.worker(name, handler), pytest.raises(TaskFailed, match=r"OSError: no file \\udcff"):
        client.submit_and_wait(name, None, attempts=1, timeout=60)


@pytest.mark.parametrize("span", [5400, 5400.0, timedelta(hours=1.5), "1h30m", "1.5h", "90 m"])
def test_durations_have_three_forms(client, name, span):
    task = client.submit(name, None, deadline=span).status()
    assert task.deadline - task.submitted_at == timedelta(minutes=90)


@pytest.mark.parametrize("span", [-1, float("nan"), float("inf"), True, "", "5", "5M", "soon"])
def test_a_bad_duration_names_its_option(client, name, span):
    with pytest.raises(InvalidInput, match=r"^delay must be"):
        client.submit(name, None, delay=span)


@pytest.mark.parametrize("text", ["a/b?c#d", "100% é", "%2e", "...", " ", "a+b\n"])
def test_names_stay_text(client, name, text):
    with client.lease(text) as lease:
        lease.put(text, name)
    assert client.lease(text).status().name == text
    assert client.lease(text).value(text) == name


@pytest.mark.parametrize("text", ["", ".", "..", "é" * 257, "\udc80", 7])
def test_a_bad_name_is_refused(client, text):
    with pytest.raises(InvalidInput, match=r"^name "):
        client.lease(text)


def test_slips_in_options_are_named(client, name):
    with pytest.raises(TypeError, match=r"'dedline'.*deadline"):
        client.submit(name, None, dedline=5)
    with pytest.raises(InvalidInput, match="list of strings"):
        client.submit(name, {"id": 1}, key_fields="/id")


def test_a_checkpoint_tells_values_from_files(client, name):
    file = File("out/a.md", "0" * 64)
    saved = Checkpoint("drafted", {"none": None, "alike": vars(file), "file": file}, "review")
    task = client.submit(name, None)
    assert task.checkpoint() is None
    task.save_checkpoint(saved)
    assert task.checkpoint() == saved
