// OpenTelemetry's API, as a program that has it leaves it registered.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { test } from "node:test";
import { traceHeaders, withinTrace } from "../dist/tracing.js";

const SPAN = Symbol.for("OpenTelemetry Context Key SPAN");
const [ATTEMPT, INNER] = ["1", "2"].map((digit) => `00-${"a".repeat(32)}-${digit.repeat(16)}-01`);

const holding = (span) => ({
  getValue: (key) => (key === SPAN ? span : undefined),
  deleteValue: (key) => holding(key === SPAN ? undefined : span),
});
const storage = new AsyncLocalStorage();
const active = () => storage.getStore() ?? holding();
globalThis[Symbol.for("opentelemetry.js.api.1")] = {
  context: { active, with: (context, work) => storage.run(context, work) },
  propagation: {
    inject(context, carrier, { set }) {
      if (context.getValue(SPAN)) set(carrier, "traceparent", context.getValue(SPAN));
      set(carrier, "baggage", "user=private");
    },
    extract: (context, carrier, { get }) =>
      get(carrier, "traceparent") ? holding(get(carrier, "traceparent")) : context,
  },
};

test("a handler's active span is its attempt's, and a submission takes the innermost", () =>
  withinTrace({ traceparent: ATTEMPT }, async () => {
    await null;
    assert.equal(active().getValue(SPAN), ATTEMPT);
    assert.deepEqual(storage.run(holding(INNER), traceHeaders), { traceparent: INNER });
  }));

test("a task with no context is not put in the trace in which its worker began", () =>
  withinTrace({ traceparent: ATTEMPT }, () => {
    assert.deepEqual(withinTrace({}, traceHeaders), {});
  }));
