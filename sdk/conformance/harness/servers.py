"""A real broker, and real sidecars on it."""

import json
import socket
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from .process import BINARY, Process, run
from .waiting import DEADLINE, eventually, outlast


class Reply(NamedTuple):
    status: int
    body: object


class Http:
    """Plain requests to a sidecar, so that a test sees the truth without an SDK."""

    def __init__(self, url):
        self.url = url

    def request(self, method, path, body=None, headers=None):
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url + path, data, headers or {}, method=method)
        try:
            reply = build_opener(ProxyHandler({})).open(request, timeout=DEADLINE)
        except HTTPError as refusal:
            reply = refusal
        with reply:
            data, kind = reply.read(), reply.headers.get_content_type()
        if kind == "application/x-ndjson":
            return Reply(reply.status, [json.loads(line) for line in data.splitlines()])
        return Reply(reply.status, json.loads(data) if kind.endswith("json") else data.decode())

    def ok(self, method, path, body=None):
        reply = self.request(method, path, body)
        assert 200 <= reply.status < 300, f"{method} {path}: {reply}"
        return reply.body

    def get(self, path):
        return self.ok("GET", path)

    def post(self, path, **body):
        return self.ok("POST", path, body)

    def submit(self, subject, payload=None, **options):
        """Returns the task's id."""
        return self.post("/v1/tasks", subject=subject, payload=payload, **options)["id"]

    def task(self, id):
        return self.get(f"/v1/tasks/{id}")

    def finished(self, id):
        task = self.get(f"/v1/tasks/{id}?wait={DEADLINE - 5:.0f}s")
        assert task["state"] not in ("queued", "running"), f"it did not finish: {task}"
        return task

    def ran_once(self, id):
        """Returns the result of a task that must succeed at its first attempt."""
        task = self.finished(id)
        assert (task["state"], task["attempts"], task["history"]) == ("succeeded", 1, []), task
        return task["result"]

    def outlast_task(self, id, leases):
        def holding():
            task = self.task(id)
            assert task["state"] == "running", task
            return task["fence"], task["lease_expires_at"]

        outlast(leases, holding)

    def outlast_lease(self, name, leases):
        def holding():
            (holder,) = self.get(f"/v1/leases/{name}")["holders"]
            return holder["fence"], holder["expires_at"]

        outlast(leases, holding)


class Broker:
    """`fencepost dev`. `sidecar` is the one that it comes with."""

    def __init__(self, data):
        flags = ["--data", str(data), "--port", "0", "--listen", "127.0.0.1:0", "--json"]
        self.process = Process(BINARY, "dev", *flags, "--drain-timeout", "100ms")
        # The first start may have to fetch a nats-server.
        ready = json.loads(self.process.line("dev to be ready", timeout=600))
        self.url = ready["url"]
        self.env = {"NATS_URL": self.url}
        self.sidecar = Http(ready["sidecar"])

    def cli(self, *args, **options):
        """Runs a `fencepost` command on this broker, and returns its JSON."""
        return json.loads(run(BINARY, "--json", *args, env=self.env, **options))

    def close(self):
        self.process.terminate()
        try:
            self.process.wait()
        finally:
            self.process.kill()


class Sidecar(Http):
    """`fencepost sidecar`. It keeps its address when it is restarted."""

    COMMAND = "sidecar"

    def __init__(self, broker, *flags, env=None):
        # Bound but not listening: nobody else is given the port while the sidecar is down.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        if "--socket" not in flags:
            flags = ("--listen", f"127.0.0.1:{self._reserved.getsockname()[1]}", *flags)
        self._flags, self._env = flags, broker.env | (env or {})
        self.start()

    def start(self):
        self.process = Process(BINARY, self.COMMAND, *self._flags, env=self._env)
        self.url = self.process.line("the sidecar's URL")
        if self.url.startswith("http:"):
            eventually("the sidecar to be ready", lambda: self.request("GET", "/readyz")[0] != 503)

    def kill(self):
        self.process.kill()

    def restart(self):
        self.kill()
        self.start()

    def close(self):
        self.kill()
        self._reserved.close()


class Dashboard(Sidecar):
    """`fencepost dashboard`."""

    COMMAND = "dashboard"
