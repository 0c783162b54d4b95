"""The ways to reach a sidecar."""

import secrets
import tempfile


def works(agent, subject):
    agent.serve(subject, echo=True)
    return agent.do("submit_and_wait", subject=subject, payload="hello") == "hello"


def test_a_unix_socket(start_agent, start_sidecar, subject):
    # The path of a socket must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory() as folder:
        own = start_sidecar("--socket", f"{folder}/sidecar.sock")
        agent = start_agent(own)
        assert works(agent, subject)
        own.restart()
        assert agent.do("submit_and_wait", subject=subject, payload="again") == "again"


def test_a_token(start_agent, start_sidecar, subject, tmp_path):
    token, wrong = secrets.token_hex(16), secrets.token_hex(16)
    (tmp_path / "token").write_text(f"{token}\n")
    own = start_sidecar("--token-file", tmp_path / "token")
    assert works(start_agent(own, FENCEPOST_TOKEN=token), subject)

    start_agent(own).start("submit", subject=subject, payload=1).error("Unauthorized")
    refusal = start_agent(own, FENCEPOST_TOKEN=wrong).start("serve", subject=subject)
    assert wrong not in refusal.error("Unauthorized").message


def test_a_dead_address_is_passed_over_or_named(start_agent, start_sidecar, sidecar, subject):
    dead = start_sidecar()
    dead.kill()
    alone = start_agent(dead).start("submit", subject=subject, payload=1)
    assert works(start_agent(dead, sidecar), subject)
    assert dead.url.removeprefix("http://") in alone.error("Unavailable").message
