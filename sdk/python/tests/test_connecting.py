import os
import socket
import subprocess
import tempfile

import pytest

from fencepost import Client, InvalidInput, Unauthorized, Unavailable


@pytest.fixture
def nobody():
    """An address that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def sidecar(spawn):
    def start(*flags):
        url = spawn(os.environ["FENCEPOST_BIN"], "sidecar", *flags).line()
        assert url, "it did not start, and a client would fall back to the default address"
        return url

    return start


def test_with_no_sidecar_the_error_says_how_to_start_one(nobody):
    with pytest.raises(Unavailable, match="fencepost dev"):
        Client(nobody, connect_timeout=0.1, retry_for="1h").submit("a", 1)


def test_addresses_are_tried_in_turn(dev, nobody):
    assert Client(f"{nobody}, {dev.url}/", connect_timeout=0).namespace().name == dev.namespace


def test_proxy_variables_are_ignored(dev, nobody, monkeypatch, script):
    for variable in "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY":
        monkeypatch.setenv(variable, nobody)
    monkeypatch.setenv("no_proxy", "")
    assert script("print(Client().namespace().name)").line() == dev.namespace


@pytest.mark.parametrize("url", ["127.0.0.1:1", "nats://127.0.0.1:1", "http://", "unix:", " "])
def test_a_bad_address_is_refused(url):
    with pytest.raises(InvalidInput, match=r"^url"):
        Client(url)


def test_secrets_stay_out_of_errors():
    for options in {"url": "http://me:hush@127.0.0.1:1"}, {"token": "hush\nhush"}:
        with pytest.raises(InvalidInput) as refusal:
            Client(**options)
        assert "hush" not in str(refusal.value)


def test_a_unix_socket(sidecar, name):
    with tempfile.TemporaryDirectory() as folder:  # Short, as a socket's path must be.
        client = Client(sidecar("--socket", f"{folder}/s"))
        with client.worker(name, str.upper):
            assert client.submit_and_wait(name, "a") == "A"


def test_tls_with_a_private_certificate_and_a_token(sidecar, name, tmp_path):
    cert, key, token = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "token"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    token.write_text("0123456789abcdef" * 2 + "\r\n")
    flags = ["--https-cert", cert, "--https-key", key, "--token-file", token]
    url = sidecar("--listen", "127.0.0.1:0", *flags)

    client = Client(url, ca=cert, token=token.read_text())
    with client.worker(name, str.upper):
        assert client.submit_and_wait(name, "a") == "A"
    with pytest.raises(Unauthorized, match="FENCEPOST_CA"):
        Client(url, token=token.read_text()).namespace()
    with pytest.raises(Unauthorized, match="token"):
        Client(url, ca=cert).namespace()
