"""A log that many agents write and read in one order."""

import secrets
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from ._content import content, members, segment
from ._http.streams import follow, listing
from ._http.transport import Request, Transport
from ._models import LogEntry, parse
from ._modes import Handle, M, operation, streaming


class SharedLog(Handle[M]):
    """A shared log. Its versions are 1, 2, 3 and so on."""

    def __init__(self, transport: Transport, mode: type[M], name: str, author: str | None) -> None:
        super().__init__(transport, mode)
        self.name, self._author = name, author
        self._path = f"/v1/shared-logs/{segment('name', name)}"

    @operation
    async def append(self, value: Any, *, if_version: int | None = None) -> int:
        """Adds an entry, and returns its version. With `if_version`, may raise `WrongVersion`."""
        entry = members(content("value", value), author=self._author, if_version=if_version)
        # By this the sidecar knows a repeat from a second entry.
        body = members(entry, call_id=secrets.token_hex(16))
        return int((await self._send(Request("POST", f"{self._path}/entries", body)))["version"])

    @operation
    async def head(self) -> int:
        """The latest version; 0 for an empty log."""
        return int((await self._send(Request("GET", self._path)))["version"])

    @streaming
    def entries(self, from_: int = 1, to: int | None = None) -> AsyncGenerator[LogEntry, None]:
        """The entries from `from_` to `to` or the head, both included."""
        request = Request("GET", f"{self._path}/entries", query=[("from", from_), ("to", to)])
        return self._items(listing(self._transport, request), partial(parse, LogEntry))

    @streaming
    def follow(self, from_: int = 1) -> AsyncGenerator[LogEntry, None]:
        """Every entry from `from_` on, once and in order, as it comes."""
        request = Request("GET", f"{self._path}/events", query=[("from", from_)])
        return self._items(follow(self._transport, request, "entry"), partial(parse, LogEntry))
