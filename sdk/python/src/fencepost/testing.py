"""For your tests: a throwaway broker and sidecar, and an idempotency checker."""

import json
import os
import queue
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ._client import AsyncClient, Client
from ._duration import Duration, seconds
from ._errors import FencepostError
from ._idempotency.check import Idempotency, TestAttempt
from ._idempotency.report import Report, Scenario

__all__ = ["Dev", "Idempotency", "Report", "Scenario", "TestAttempt", "dev"]

# These say only where a nats-server is found.
_BROKER_SETTINGS = (
    "FENCEPOST_NATS_SERVER",
    "FENCEPOST_CACHE_DIR",
    "FENCEPOST_NATS_MIRROR",
    "FENCEPOST_NO_DOWNLOAD",
)


@dataclass(frozen=True)
class Dev:
    """A running `fencepost dev`."""

    url: str
    """The sidecar's address."""
    nats_url: str
    namespace: str

    @property
    def env(self) -> dict[str, str]:
        """The variables that point a child process at it."""
        return {
            "FENCEPOST_URL": self.url,
            "NATS_URL": self.nats_url,
            "FENCEPOST_NAMESPACE": self.namespace,
        }

    def client(self) -> Client:
        """A new client of it."""
        return Client(self.url, token="")

    def async_client(self) -> AsyncClient:
        """A new async client of it."""
        return AsyncClient(self.url, token="")


@contextmanager
def dev(*, binary: str | os.PathLike[str] | None = None, timeout: Duration = 60) -> Iterator[Dev]:
    """Runs `fencepost dev` on free ports, and removes it and its data at the block's end.

    The binary defaults to `FENCEPOST_BIN`, and then to `fencepost` on the `PATH`.
    """
    limit = seconds("timeout", timeout)
    wanted = os.fspath(binary or os.environ.get("FENCEPOST_BIN") or "fencepost")
    if (program := shutil.which(wanted)) is None:
        raise FencepostError(f"cannot run {wanted!r}: put it on the PATH, or set FENCEPOST_BIN")
    # The settings of a real deployment must not reach it.
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("FENCEPOST_", "NATS_")) or name in _BROKER_SETTINGS
    }
    with tempfile.TemporaryDirectory(prefix="fencepost-", ignore_cleanup_errors=True) as folder:
        errors = Path(folder, "stderr")
        flags = ["--data", f"{folder}/data", "--port", "0", "--listen", "127.0.0.1:0", "--json"]
        with errors.open("wb") as stderr:
            process = subprocess.Popen(
                [program, "dev", *flags],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )
        broker = None
        try:
            try:
                ready = json.loads(_first_line(process, limit))
                broker = ready["broker_pid"]
                running = Dev(ready["sidecar"], ready["url"], ready["namespace"])
            except (queue.Empty, ValueError, KeyError):
                said = errors.read_text(errors="replace").strip() or "it gave no address in time"
                raise FencepostError(f"`fencepost dev` did not start: {said}") from None
            yield running
        finally:
            _end(process, broker)


def _first_line(process: subprocess.Popen[bytes], limit: float) -> bytes:
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read() -> None:
        assert process.stdout
        with process.stdout as stdout:
            lines.put(stdout.readline())
            stdout.read()

    threading.Thread(target=read, daemon=True).start()
    return lines.get(timeout=limit)


def _end(process: subprocess.Popen[bytes], broker: int | None) -> None:
    # A second signal cuts short the drain of any worker that is still attached.
    for patience in 2, 10:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(patience)
            return
    if broker:
        with suppress(ProcessLookupError):
            os.kill(broker, signal.SIGKILL)
    process.kill()
    process.wait()
