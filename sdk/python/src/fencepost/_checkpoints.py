"""Reads and replaces a task's checkpoint."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

from ._content import members, segment
from ._http.transport import Request, Transport
from ._models import Checkpoint, File, parse
from ._modes import Handle, M, operation


class Checkpoints(Handle[M]):
    """A task's checkpoint."""

    def __init__(self, transport: Transport, mode: type[M], id: str, fence: int | None) -> None:
        super().__init__(transport, mode)
        self.id = id
        self._fence = fence

    @cached_property
    def _path(self) -> str:
        return f"/v1/tasks/{segment('id', self.id)}"

    def _patience(self) -> float:
        return self._transport.retry_for

    @operation
    async def checkpoint(self) -> Checkpoint | None:
        """The latest checkpoint, if one was saved."""
        request = Request("GET", f"{self._path}/checkpoint", retry_for=self._patience())
        if (saved := (await self._send(request))["checkpoint"]) is None:
            return None
        outputs = {
            name: output["value"] if "value" in output else parse(File, output)
            for name, output in (saved.get("outputs") or {}).items()
        }
        return Checkpoint(saved["phase"], outputs, saved.get("next_action"))

    @operation
    async def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Replaces the checkpoint. While a worker holds the task, only that worker can."""
        body = members(checkpoint=stored(checkpoint), fence=self._fence)
        path = f"{self._path}/checkpoint"
        await self._send(Request("PUT", path, body, retry_for=self._patience()))


def stored(checkpoint: Checkpoint) -> dict[str, Any]:
    outputs = {
        name: asdict(output) if isinstance(output, File) else {"value": output}
        for name, output in checkpoint.outputs.items()
    }
    return {**vars(checkpoint), "version": 1, "outputs": outputs}
