"""OpenTelemetry's API, in a program that has it."""

import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider

from conftest import DEADLINE
from fencepost import AsyncClient

tracer = TracerProvider().get_tracer("test")


def ids(span):
    context = span.get_span_context()
    return f"{context.trace_id:032x}-{context.span_id:016x}"


def handle(client, name, n):
    with tracer.start_as_current_span("inner") as inner:
        below = client.submit(f"{name}.below", n).status()
    return inner.parent and f"{inner.parent.span_id:016x}", ids(inner) in below.traceparent


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handlers_spans_are_under_the_submitters_and_not_under_its_workers(
    dev, client, name, is_async
):
    def submit():
        with tracer.start_as_current_span("request") as request:
            traced = client.submit(name, 1)
        assert traced.result(DEADLINE) == [ids(request)[33:], True]
        assert client.submit(name, 2).result(DEADLINE) == [None, True]

    async def handler(n):
        return await asyncio.to_thread(handle, client, name, n)

    async def main():
        with tracer.start_as_current_span("start"):
            chosen = handler if is_async else lambda n: handle(client, name, n)
            worker = AsyncClient(dev.url).worker(name, chosen)
            await worker.start()
        try:
            await asyncio.to_thread(submit)
        finally:
            await worker.shutdown()

    asyncio.run(main())
