"""A TCP proxy that loses a reply, or refuses requests."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

_REFUSAL = b"HTTP/1.1 %d Refused\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Proxy:
    def __init__(self, sidecar):
        address = urlsplit(sidecar.url)
        self._target = (address.hostname, address.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.lost = self.refused = 0
        self._marker = self._refusal = None
        self._carried = []
        self._lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_reply_to(self, marker):
        """The next request with this text is carried out, but its connection is then cut."""
        self._marker = marker.encode()

    def refuse(self, marker, status):
        """From now on, requests with this text get this status, and never reach the sidecar."""
        self._refusal = marker.encode(), status

    def carried(self, text):
        """Whether a request with this text has reached the sidecar."""
        return any(text.encode() in data for data in self._carried)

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
                    if self._refusal and self._refusal[0] in data:
                        self.refused += 1
                        agent.sendall(_REFUSAL % self._refusal[1])
                        break
                    self._carried.append(data)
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
