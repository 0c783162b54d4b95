"""Throwaway servers on loopback, at matched durability."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

START_SECONDS = 60
BUILT = Path(__file__).resolve().parents[1] / "target" / "bench"


@dataclass
class Server:
    address: str
    pid: int

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])


def program(name: str, advice: str) -> str:
    if found := shutil.which(name):
        return found
    raise SystemExit(f"{name} is not on PATH: {advice}")


def nats_program() -> str:
    """Where `fencepost` itself looks."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cached = Path(os.environ.get("FENCEPOST_CACHE_DIR") or home / "fencepost") / "nats-server"
    given = os.environ.get("FENCEPOST_NATS_SERVER") or shutil.which("nats-server")
    return given or program(str(cached), "`cargo run -- demo` fetches one")


def redis_program() -> str:
    return program("redis-server", "install Debian's package of that name")


def temporal_program() -> str:
    return program("temporal", "install temporalio-cli from conda-forge")


@contextmanager
def running(command: Sequence[str | Path], port: int | None = None) -> Iterator[int]:
    """Yields its process id, once it listens on `port` if that is given."""
    with TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while port and not listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start")
                time.sleep(0.02)
            yield process.pid
        except Exception:
            log.seek(max(log.tell() - 2000, 0))
            print(f"the end of the log of {command[0]}:\n{log.read().decode(errors='replace')}")
            raise
        finally:
            process.kill()
            process.wait()


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port() -> int:
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        return int(holder.getsockname()[1])


@contextmanager
def serving(scheme: str, command: Callable[[Path, int], list[str]]) -> Iterator[Server]:
    port = free_port()
    # The system's temporary folder may be in memory, where a sync costs nothing.
    with TemporaryDirectory(dir=BUILT) as data, running(command(Path(data), port), port) as pid:
        yield Server(f"{scheme}127.0.0.1:{port}", pid)


@contextmanager
def nats(fsync: bool, more: str = "") -> Iterator[Server]:
    def command(data: Path, port: int) -> list[str]:
        config = data / "nats.conf"
        config.write_text(f"jetstream {{ {'sync_interval: always' if fsync else ''} }}\n{more}")
        place = ["--addr=127.0.0.1", f"--port={port}", f"--store_dir={data}"]
        return [nats_program(), "--jetstream", f"--config={config}", *place]

    with serving("nats://", command) as server:
        yield server


@contextmanager
def nats_cluster(fsync: bool) -> Iterator[list[Server]]:
    places = [f"127.0.0.1:{free_port()}" for _ in range(3)]
    routes = json.dumps([f"nats://{place}" for place in places])
    with ExitStack() as stack:
        nodes = []
        for number, place in enumerate(places):
            cluster = f'cluster {{ name: bench, listen: "{place}", routes: {routes} }}'
            nodes.append(stack.enter_context(nats(fsync, f"server_name: n{number}\n{cluster}")))
        yield nodes


@contextmanager
def sidecar(fencepost: Path, broker: Server) -> Iterator[Server]:
    base = [str(fencepost), f"--server={broker.address}"]
    subprocess.run([*base, "init"], check=True, capture_output=True, timeout=START_SECONDS)
    with serving("http://", lambda _, port: [*base, "sidecar", f"--listen=127.0.0.1:{port}"]) as it:
        yield it


@contextmanager
def redis(fsync: bool) -> Iterator[Server]:
    """BullMQ's guide asks for an append-only file, and for no eviction.

    Without fsync, both it and nats-server hand each write to the system before they answer.
    """

    def command(data: Path, port: int) -> list[str]:
        settings = {
            "bind": "127.0.0.1",
            "port": port,
            "dir": data,
            "save": "",
            "appendonly": "yes",
            "appendfsync": "always" if fsync else "no",
            "maxmemory-policy": "noeviction",
        }
        flags = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
        return [redis_program(), *flags]

    with serving("redis://", command) as server:
        yield server


@contextmanager
def temporal(fsync: bool) -> Iterator[Server]:
    """The development server, on a SQLite file. Production would use a database server."""

    def command(data: Path, port: int) -> list[str]:
        return [
            *(temporal_program(), "server", "start-dev", "--headless", "--log-level=error"),
            *("--ip=127.0.0.1", f"--port={port}", f"--db-filename={data / 'temporal.db'}"),
            "--sqlite-pragma=journal_mode=WAL",
            f"--sqlite-pragma=synchronous={'FULL' if fsync else 'NORMAL'}",
            "--dynamic-config-value=activity.enableStandalone=true",
        ]

    with serving("", command) as server:
        yield server
