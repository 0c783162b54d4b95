import socket
import tempfile
from urllib.parse import urlsplit

import pytest

from fencepost import FencepostError
from fencepost.testing import dev


def test_it_ignores_real_settings_and_leaves_nothing_behind(monkeypatch, tmp_path):
    monkeypatch.setenv("FENCEPOST_NAMESPACE", "production")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(ZeroDivisionError), dev() as running:
        assert running.client().namespace().name == running.namespace == "default"
        assert list(tmp_path.iterdir())
        _ = 1 / 0
    assert list(tmp_path.iterdir()) == []
    for url in running.url, running.nats_url:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", urlsplit(url).port)).close()


def test_a_missing_binary_is_named(tmp_path):
    with pytest.raises(FencepostError, match="FENCEPOST_BIN"), dev(binary=tmp_path / "absent"):
        pass


def test_a_failed_start_gives_the_cause(monkeypatch, tmp_path):
    monkeypatch.setenv("FENCEPOST_NATS_SERVER", str(tmp_path / "no-broker"))
    with pytest.raises(FencepostError, match=r"(?s)did not start.*no-broker"), dev():
        pass
