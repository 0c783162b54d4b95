"""The same content is the same task, whichever language it comes from."""

import base64
import json
import uuid

import pytest

from harness.agent import DRIVERS, Agent
from harness.process import run
from harness.tools import need, need_typescript_sdk

# For each: JSON text for the command line, other text for curl, and a value for the SDKs.
CONTENT = {
    "key order": (
        '{"a": 1, "b": {"10": 0, "9": 0, "y": [1, 2], "x": null}}',
        '{ "b":{"x":null,"y":[ 1,2 ],"9":0,"10":0},\r\n\t"a":1 }',
        {"b": {"y": [1, 2], "9": 0, "x": None, "10": 0}, "a": 1},
    ),
    "unicode": (
        '{"é": "😀\u2028/", "\ufb33": "e\u0301", "😀": "\\u0000"}',
        r'{"\ud83d\ude00": "\u0000", "\uFB33": "e\u0301", "\u00e9": "\uD83D\uDE00\u2028\/"}',
        {"\ufb33": "e\u0301", "😀": "\0", "é": "😀\u2028/"},
    ),
    "floats": (
        "[1, 0, 0.1, 1e21, 0.0000001, 1.5e300, 5e-324, 0.30000000000000004, 1e16]",
        "[1.00, -0.0, 1E-1, 1.0e+21, 1e-7, 15e299, 4.9e-324, 3.0000000000000004e-1, 10.0e15]",
        [1.0, -0.0, 0.1, 1e21, 1e-7, 1.5e300, 5e-324, 0.1 + 0.2, 1e16],
    ),
    "big integers": (
        "[9007199254740993, 18446744073709551615, -9223372036854775808]",
        "[9007199254740993,18446744073709551615,-9223372036854775808]",
        [2**53 + 1, 2**64 - 1, -(2**63)],
    ),
}


@pytest.fixture(scope="module")
def submit_everywhere(broker, sidecar):
    need("curl")
    need_typescript_sdk()
    agents = [Agent(driver, {"FENCEPOST_URL": sidecar.url}) for driver in DRIVERS]

    def submit(arguments, member, value):
        subject = f"t{uuid.uuid4().hex}"
        first = broker.cli("submit", subject, *arguments)
        assert not first["duplicate"]
        body = f'{{"subject": "{subject}", {member}}}'
        curl = ["curl", "-q", "-fsS", "--noproxy", "*", "--data-binary", body]
        replies = [json.loads(run(*curl, f"{sidecar.url}/v1/tasks"))]
        replies += [agent.do("submit", subject=subject, payload=value) for agent in agents]
        assert [(reply["id"], reply["duplicate"]) for reply in replies] == [(first["id"], True)] * 4
        assert len(sidecar.get(f"/v1/tasks?subject={subject}")) == 1

    yield submit
    for agent in agents:
        agent.kill()


@pytest.mark.parametrize("kind", CONTENT)
def test_json(submit_everywhere, kind):
    text, other_text, value = CONTENT[kind]
    submit_everywhere([text], f'"payload": {other_text}', value)


def test_bytes(submit_everywhere, tmp_path):
    data = bytes(range(256))
    (tmp_path / "data").write_bytes(data)
    member = f'"payload_base64": "{base64.b64encode(data).decode()}"'
    submit_everywhere([f"@{tmp_path}/data", "--raw"], member, data)


def test_neighbours_that_a_double_would_merge_are_two_tasks(agent, subject):
    for number in [2**53, 2**53 + 1]:
        assert not agent.do("submit", subject=subject, payload=number)["duplicate"]
