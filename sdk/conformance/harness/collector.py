"""An OTLP/HTTP collector that reads what it gets by OpenTelemetry's own protobuf definitions."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from .waiting import DEADLINE, eventually


def _attributes(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


def _spans(body):
    for group in ExportTraceServiceRequest.FromString(body).resource_spans:
        for span in (span for scope in group.scope_spans for span in scope.spans):
            yield SimpleNamespace(
                name=span.name,
                service=_attributes(group.resource.attributes)["service.name"],
                kind=Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                state=span.trace_state,
                start=span.start_time_unix_nano / 1e9,
                end=span.end_time_unix_nano / 1e9,
                attributes=_attributes(span.attributes),
                error=span.status.message if span.status.code == Status.STATUS_CODE_ERROR else None,
            )


class Collector:
    """It gives the statuses in `refusals` first, and answers only while `awake` is set."""

    def __init__(self):
        self.spans, self.requests, self.refusals = [], [], []
        self.awake = threading.Event()
        self.awake.set()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                self.send_response_only(collector._take(self.path, self.headers, body))
                self.send_header("content-length", "0")
                self.end_headers()

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def env(self, service, **settings):
        """The names of `settings` leave out OTEL_."""
        url = f"http://127.0.0.1:{self._server.server_port}"
        usual = {"EXPORTER_OTLP_ENDPOINT": url, "SERVICE_NAME": service, "BSP_SCHEDULE_DELAY": "20"}
        return {f"OTEL_{name}": value for name, value in (usual | settings).items()}

    def _take(self, path, headers, body):
        if headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        self.requests.append(SimpleNamespace(headers=headers, body=body))
        self.awake.wait(DEADLINE)
        if (path, headers["content-type"]) != ("/v1/traces", "application/x-protobuf"):
            return 400
        if self.refusals:
            return self.refusals.pop(0)
        self.spans.extend(list(_spans(body)))
        return 200

    def all(self, name):
        return [span for span in self.spans if span.name == name]

    def first(self, name):
        return eventually(f"the span {name}", lambda: self.all(name))[0]

    def close(self):
        self.awake.set()
        self._server.shutdown()
        self._server.server_close()
