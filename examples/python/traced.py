"""A request whose trace goes on in a task. It needs opentelemetry-sdk.

export OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318
fencepost dev &
fencepost work text.shout -- tr a-z A-Z &
python traced.py text.shout hello
"""

import sys

from opentelemetry.sdk.trace import TracerProvider

from fencepost import Client

# Give the provider an exporter, and the request's own span reaches the collector too.
tracer = TracerProvider().get_tracer("example")

with tracer.start_as_current_span("request") as request:
    task = Client().submit(sys.argv[1], sys.argv[2])
    print(task.result())
context = request.get_span_context()
print(f"trace {context.trace_id:032x} span {context.span_id:016x}")
