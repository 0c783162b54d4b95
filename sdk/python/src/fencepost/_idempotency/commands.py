"""Runs a command in a process group of its own, and leaves nothing of that group behind."""

import asyncio
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

Command: TypeAlias = str | Sequence[str | os.PathLike[str]]
"""Text for the shell, or a program and its arguments."""

_STDERR_BYTES = 500


class CommandFailed(Exception):
    pass


@dataclass
class Ran:
    status: int
    stdout: bytes
    stderr: str

    def failure(self) -> CommandFailed:
        return CommandFailed(f"exit status {self.status}: {self.stderr}".removesuffix(": "))


class _Collector(asyncio.SubprocessProtocol):
    def __init__(self, limit: int) -> None:
        self.stdout, self.stderr, self.limit = bytearray(), b"", limit
        self.over, self.exited, self.closed = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.stderr = (self.stderr + data)[-_STDERR_BYTES:]
        elif len(self.stdout) <= self.limit:
            self.stdout += data
        else:
            self.over.set()

    def process_exited(self) -> None:
        self.exited.set()
        self.over.set()

    def connection_lost(self, _: Exception | None) -> None:
        self.closed.set()


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


async def run(
    command: Command,
    cwd: str | os.PathLike[str] | None,
    env: Mapping[str, str],
    stdin: bytes,
    limit_mib: int,
) -> Ran:
    """Cancelling it kills the group."""
    argv = ["sh", "-c", command] if isinstance(command, str) else [*command]
    seen = _Collector(limit_mib << 20)
    with tempfile.TemporaryFile() as source:
        source.write(stdin)
        source.seek(0)
        starting = asyncio.ensure_future(
            asyncio.get_running_loop().subprocess_exec(
                lambda: seen,
                *argv,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env={**os.environ, **env},
                start_new_session=True,
            )
        )
        try:
            # A cancelled start would kill the command alone, and not its children.
            await asyncio.shield(starting)
            await seen.over.wait()
        finally:
            process, _ = await starting
            kill_group(process.get_pid())
            await seen.exited.wait()
            # A process that left the group may hold the pipes open.
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(seen.closed.wait(), 1)
            process.close()
    if len(seen.stdout) > seen.limit:
        raise CommandFailed(f"it printed more than {limit_mib} MiB")
    stderr = seen.stderr.decode(errors="replace").strip()
    return Ran(process.get_returncode() or 0, bytes(seen.stdout), stderr)
