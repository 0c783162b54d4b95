"""Child processes that a test can read, freeze and kill."""

import os
import queue
import signal
import subprocess
import threading
from pathlib import Path

from .waiting import DEADLINE

ROOT = Path(__file__).resolve().parents[3]
BINARY = str(Path(os.environ.get("FENCEPOST_BIN") or ROOT / "target/debug/fencepost").resolve())

# These say only where a nats-server is found.
KEPT = {
    "FENCEPOST_NATS_SERVER",
    "FENCEPOST_CACHE_DIR",
    "FENCEPOST_NATS_MIRROR",
    "FENCEPOST_NO_DOWNLOAD",
}


def environment(**extra):
    """The developer's own settings must not lead a test to their broker or sidecar."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in KEPT or not name.startswith(("FENCEPOST_", "NATS_", "OTEL_", "TRACEPARENT"))
    }
    return inherited | {"FENCEPOST_BIN": BINARY} | extra


def run(*command, env=None, timeout=DEADLINE, **options):
    """Returns the stdout of a command that must succeed."""
    done = subprocess.run(
        command,
        env=environment(**(env or {})),
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        **options,
    )
    assert done.returncode == 0, f"{command} exited {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


class Process:
    """Its stderr goes to pytest, which shows it when a test fails."""

    def __init__(self, *command, env=None):
        self.child = subprocess.Popen(
            command,
            env=environment(**(env or {})),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        self._lines = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.child.stdout as lines:
            for line in lines:
                self._lines.put(line.removesuffix("\n"))
        self._lines.put(None)

    def line(self, what="a line", timeout=DEADLINE):
        try:
            line = self._lines.get(timeout=max(timeout, 0))
        except queue.Empty:
            raise AssertionError(f"gave up waiting for {what}") from None
        assert line is not None, f"{self.child.args} exited {self.wait()} before {what}"
        return line

    def wait(self):
        return self.child.wait(DEADLINE)

    def freeze(self):
        self.child.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.child.pid, os.WSTOPPED | os.WNOWAIT)

    def thaw(self):
        self.child.send_signal(signal.SIGCONT)

    def terminate(self):
        self.child.terminate()

    def kill(self):
        self.child.kill()
        self.wait()
        self.child.stdin.close()
