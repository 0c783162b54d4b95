"""Push mode's signatures, as the example agent checks them with the official library."""

import base64
import os
import sys

import pytest

from harness.process import ROOT, Process
from harness.waiting import eventually


def new_secret():
    return "whsec_" + base64.b64encode(os.urandom(32)).decode()


@pytest.fixture
def agent():
    secret = new_secret()
    example = ROOT / "examples/python/push_agent.py"
    agent = Process(sys.executable, example, "0", env={"PUSH_SECRET": secret})
    agent.secret, agent.url = secret, agent.line("the agent's URL")
    yield agent
    agent.kill()


@pytest.fixture
def push(tmp_path, start_sidecar, subject, agent):
    def start(secret, env=None):
        settings = tmp_path / "sidecar.toml"
        settings.write_text(f'[[push]]\nsubject = "{subject}"\nurl = "{agent.url}"\n{secret}\n')
        return start_sidecar("--config", str(settings), env=env)

    return start


def test_the_example_agent_verifies_and_answers(push, agent, subject):
    sidecar = push('secret_env = "PUSH_SECRET"', env={"PUSH_SECRET": agent.secret})
    for text, words in ("three small wörds", 3), ("🦀 " * 200_000, 200_000):
        assert sidecar.finished(sidecar.submit(subject, text))["result"] == {"words": words}
    refused = sidecar.finished(sidecar.submit(subject, 7))
    assert (refused["state"], refused["attempts"]) == ("failed", 1)
    assert "must be a string" in refused["error"]


def test_a_secret_is_rotated_in_without_a_restart(push, agent, subject, tmp_path):
    old, file = new_secret(), tmp_path / "push.secret"
    file.write_text(old)
    sidecar = push('secret_file = "push.secret"')
    id = sidecar.submit(subject, "a b", attempts=1000, backoff=["100ms", "100ms"])
    history = eventually("a refusal", lambda: sidecar.task(id)["history"])
    assert "401" in history[0]["reason"] and "No matching signature" in history[0]["reason"]
    file.write_text(f"# old, then new\r\n{old}\r\n\r\n{agent.secret}\r\n", encoding="utf-16")
    assert sidecar.finished(id)["result"] == {"words": 2}


def test_nothing_is_pushed_while_its_subject_is_paused(push, agent, subject):
    sidecar = push('secret_env = "PUSH_SECRET"', env={"PUSH_SECRET": agent.secret})
    sidecar.post("/v1/pauses", subject=subject)
    held, hurried = sidecar.submit(subject, "a b"), sidecar.submit(subject, "c", deadline="300ms")
    assert (sidecar.finished(hurried)["state"], sidecar.task(held)["attempts"]) == ("expired", 0)
    sidecar.post("/v1/pauses/resume", subject=subject)
    assert sidecar.ran_once(held) == {"words": 2}
