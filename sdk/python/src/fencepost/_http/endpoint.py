"""One sidecar's address, and the connections to it."""

import os
import ssl

import aiohttp
from yarl import URL

from .._errors import invalid
from .._runtime import runtime


class Endpoint:
    def __init__(self, url: str, ca: str | os.PathLike[str] | None) -> None:
        self.name = url
        self.reached = False
        self._socket: str | None = None
        self.tls: ssl.SSLContext | bool = True
        if url.startswith("unix:") and url != "unix:":
            self._socket = url.removeprefix("unix:").removeprefix("//")
            self.base = "http://localhost"
            return
        try:
            parsed = URL(url)
        except ValueError:
            parsed = URL()
        if "@" in url or "?" in url:
            raise invalid("url", "cannot hold a password or a query: pass the token by itself")
        if parsed.scheme not in ("http", "https") or not parsed.host:
            forms = "http://HOST:PORT, https://HOST:PORT or unix:PATH"
            raise invalid("url", f"must be a sidecar's address, as {forms}, not {url!r}")
        self.base = str(parsed).rstrip("/")
        if ca and parsed.scheme == "https":
            try:
                self.tls = ssl.create_default_context(cafile=ca)
            except OSError as error:
                raise invalid("ca", f"{os.fspath(ca)!r} cannot be read as PEM: {error}") from None

    def session(self) -> aiohttp.ClientSession:
        sessions = runtime().sessions
        if self._socket not in sessions:
            sessions[self._socket] = aiohttp.ClientSession(
                connector=aiohttp.UnixConnector(self._socket, limit=0)
                if self._socket
                else aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
                # Proxy variables are for the agent's own traffic.
                trust_env=False,
            )
        return sessions[self._socket]
