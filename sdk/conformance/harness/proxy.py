"""A TCP proxy that loses a reply."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Proxy:
    def __init__(self, sidecar):
        address = urlsplit(sidecar.url)
        self._target = (address.hostname, address.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.lost = 0
        self._marker = None
        self._lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_reply_to(self, marker):
        """The next request with this text is carried out, but its connection is then cut."""
        self._marker = marker.encode()

    def close(self):
        _cut(self._listener)

    def _accept(self):
        with suppress(OSError):
            while True:
                agent, _ = self._listener.accept()
                link = (agent, socket.create_connection(self._target), threading.Event())
                for end in link[:2]:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for pump in (self._requests, self._replies):
                    threading.Thread(target=pump, args=link, daemon=True).start()

    def _requests(self, agent, sidecar, doomed):
        with suppress(OSError):
            while data := agent.recv(65536):
                with self._lock:
                    if self._marker and self._marker in data:
                        self._marker = None
                        doomed.set()
                sidecar.sendall(data)
        _cut(agent, sidecar)

    def _replies(self, agent, sidecar, doomed):
        with suppress(OSError):
            while data := sidecar.recv(65536):
                if doomed.is_set():
                    self.lost += 1
                    break
                agent.sendall(data)
        _cut(agent, sidecar)


def _cut(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()
