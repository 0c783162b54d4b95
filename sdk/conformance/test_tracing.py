"""A W3C trace context on its way between languages, and the spans that the binary exports."""

import base64
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness.agent import PYTHON, Agent
from harness.collector import Collector
from harness.process import BINARY, ROOT, Process, run
from harness.tools import need_typescript_sdk
from harness.waiting import eventually

TRACE, SPAN = "5e1f0c3a9b7d42e68a10c4f7d2b39e05", "00a1b2c3d4e5f607"
CONTEXT = {"traceparent": f"00-{TRACE}-{SPAN}-01", "tracestate": "vendor=1"}
HOUR_MS = "3600000"


def context_of(task):
    return {name: task[name] for name in CONTEXT if name in task}


@pytest.fixture
def collector(own):
    return own(Collector())


@pytest.fixture
def work(broker, request):
    def start(subject, script, env):
        worker = Process(BINARY, "work", subject, "--", "sh", "-c", script, env=broker.env | env)
        request.addfinalizer(worker.kill)
        return worker

    return start


def test_one_trace_goes_from_python_through_typescript_to_a_command(
    collector, start_sidecar, work, own, subject
):
    need_typescript_sdk()
    sidecar, below = start_sidecar(env=collector.env("sidecar")), f"{subject}.child"
    lead = own(Agent("node", {"FENCEPOST_URL": sidecar.url})).serve(subject)
    # Only its exit can make it send.
    patient = collector.env("shell", BSP_SCHEDULE_DELAY=HOUR_MS)
    command = work(below, 'printf %s "$TRACEPARENT"', patient)
    env = PYTHON | {"FENCEPOST_URL": sidecar.url}
    example = ROOT / "examples/python/traced.py"
    submitter = Process(sys.executable, "-u", example, subject, "private payload", env=env)
    try:
        first, children = lead.block(), [{"subject": below, "payload": "private payload"}]
        (child,) = first.do("spawn", name="one", children=children)
        seen_by_command = sidecar.ran_once(child)
        first.raises("private words")
        lead.block().returns("private result")
        assert submitter.line() == "private result"
        _, trace, _, request = submitter.line().split()
        assert submitter.wait() == 0
    finally:
        submitter.kill()
    assert not collector.all(f"process {below}")
    command.terminate()
    assert command.wait() == 0

    eventually("both attempts", lambda: len(collector.all(f"process {subject}")) >= 2)
    (submit,) = collector.all(f"submit {subject}")
    (failed, done), (shell,) = (
        collector.all(f"process {subject}"),
        collector.all(f"process {below}"),
    )
    assert [(it.service, it.kind, it.parent, it.error) for it in (submit, failed, done, shell)] == [
        ("sidecar", "PRODUCER", request, None),
        ("sidecar", "CONSUMER", submit.id, "error"),
        ("sidecar", "CONSUMER", submit.id, None),
        ("shell", "CONSUMER", failed.id, None),
    ]
    assert [span.trace for span in collector.spans] == [trace] * 4
    assert first.traceparent.startswith(f"00-{trace}-{failed.id}-")
    assert seen_by_command.startswith(f"00-{trace}-{shell.id}-")
    assert (
        time.time() - 600 < failed.start < shell.start < shell.end < failed.end < time.time() + 60
    )
    assert submit.attributes["fencepost.duplicate"] is False
    assert failed.attributes.pop("messaging.client.id")
    assert failed.attributes == {
        "messaging.system": "fencepost",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": subject,
        "messaging.message.id": first.id,
        "fencepost.namespace": "default",
        "fencepost.attempt": 1,
        "fencepost.fence": first.fence,
        "fencepost.outcome": "failed",
        "error.type": "error",
    }
    assert not any(b"private" in sent.body for sent in collector.requests)


def test_a_handler_passes_its_context_on_unchanged(agent, sidecar, subject):
    worker, below = agent.serve(subject), f"{subject}.below"
    id = agent.do("submit", subject=subject, payload=1, **CONTEXT)["id"]
    assert agent.do("submit", subject=subject, payload=1) == {"id": id, "duplicate": True}
    assert agent.do("tasks", subject=subject)[0]["trace_id"] == TRACE
    attempt = worker.block()
    assert context_of(vars(attempt)) == CONTEXT
    plain = attempt.do("submit", subject=below, payload=1)["id"]
    (child,) = attempt.do("spawn", name="one", children=[{"subject": below, "payload": 2}])
    assert [context_of(sidecar.task(id)) for id in (plain, child)] == [CONTEXT] * 2
    attempt.do("publish", topic=subject, payload=1)
    event = sidecar.post("/v1/claims", subject=subject, group={"name": subject}, wait="30s")
    assert context_of(event) == CONTEXT
    attempt.returns()

    agent.do("submit", subject=subject, payload=2)
    untraced = worker.block()
    assert untraced.traceparent is None
    assert context_of(sidecar.task(untraced.do("submit", subject=below, payload=3)["id"])) == {}
    refusal = agent.start("submit", subject=subject, payload=3, traceparent="00-1")
    assert refusal.error("InvalidInput").field == "traceparent"


def test_a_bad_header_is_dropped_and_a_bad_field_is_refused(sidecar, subject):
    def submit(n, headers=None, **fields):
        body = {"subject": subject, "payload": n, **fields}
        status, reply = sidecar.request("POST", "/v1/tasks", body, headers)
        return context_of(sidecar.task(reply["id"])) if status == 201 else (status, reply["field"])

    parent, other = {"traceparent": CONTEXT["traceparent"]}, f"00-{'7' * 32}-{SPAN}-00"
    assert submit(1, CONTEXT) == CONTEXT
    assert submit(2, CONTEXT | {"traceparent": f"00-{'0' * 32}-{SPAN}-01"}) == {}
    assert submit(3, CONTEXT | {"tracestate": "Bad\xe9"}) == parent
    assert submit(4, CONTEXT, traceparent=other) == {"traceparent": other}
    assert submit(5, **parent, tracestate="Bad") == (400, "tracestate")
    assert submit(6, tracestate="a=1") == (400, "tracestate")


def test_commands_take_and_get_a_context_in_their_environment(broker, work, subject):
    def cli(*args, **env):
        return run(BINARY, *args, env=broker.env | env)

    given = {name.upper(): value for name, value in CONTEXT.items()}
    work(subject, 'printf %s "${TRACEPARENT-none} ${TRACESTATE-none}"', given)
    task = json.loads(cli("submit", subject, "1", "--wait", "--json", **given))
    assert (task["result"], task["trace_id"]) == (" ".join(CONTEXT.values()), TRACE)
    assert f"trace id {TRACE}" in " ".join(cli("task", "show", task["id"]).split())
    task = json.loads(cli("submit", subject, "2", "--wait", "--json", TRACEPARENT="junk"))
    assert (task["result"], context_of(task)) == ("none none", {})
    cli("topic", "publish", subject, "1", **given)
    event = broker.sidecar.post("/v1/claims", subject=subject, group={"name": subject}, wait="30s")
    assert context_of(event) == CONTEXT


def test_a_pushed_task_has_its_context_in_headers(start_sidecar, subject, tmp_path):
    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(context_of(self.headers)).encode())

    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        settings, url = tmp_path / "sidecar.toml", f"http://127.0.0.1:{server.server_port}"
        settings.write_text(f'[[push]]\nsubject = "{subject}"\nurl = "{url}"\nsecret_env = "KEY"\n')
        key = "whsec_" + base64.b64encode(os.urandom(32)).decode()
        sidecar = start_sidecar("--config", str(settings), env={"KEY": key})
        try:
            assert sidecar.ran_once(sidecar.submit(subject, 1, **CONTEXT)) == CONTEXT
            assert sidecar.ran_once(sidecar.submit(subject, 2)) == {}
        finally:
            server.shutdown()


def test_a_batch_is_sent_as_the_settings_say_and_again_after_a_refusal(
    collector, start_sidecar, subject
):
    collector.refusals.append(503)
    settings = {"EXPORTER_OTLP_HEADERS": "x-key=a%20b", "EXPORTER_OTLP_COMPRESSION": "gzip"}
    start_sidecar(env=collector.env("sidecar", **settings)).submit(subject, 1, **CONTEXT)
    span = collector.first(f"submit {subject}")
    assert (span.trace, span.parent, span.state) == (TRACE, SPAN, "vendor=1")
    sent = [(it.headers["x-key"], it.headers["content-encoding"]) for it in collector.requests]
    assert sent == [("a b", "gzip")] * 2


def test_a_frozen_collector_holds_up_no_task_and_no_exit(collector, start_sidecar, subject):
    collector.awake.clear()
    env = collector.env("sidecar", BSP_MAX_QUEUE_SIZE="2", EXPORTER_OTLP_TIMEOUT=HOUR_MS)
    sidecar = start_sidecar(env=env)
    for n in range(10):
        id = sidecar.submit(subject, n)
        eventually("the first batch", lambda: collector.requests)
        fence = sidecar.post("/v1/claims", subject=subject, wait="30s")["fence"]
        sidecar.post(f"/v1/tasks/{id}/complete", fence=fence, result=n)
        assert sidecar.ran_once(id) == n
    sidecar.process.terminate()
    assert (sidecar.process.wait(), len(collector.requests), collector.spans) == (0, 1, [])
