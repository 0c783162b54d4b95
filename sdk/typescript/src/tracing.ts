// Carries a W3C trace context into handlers, and out of them again.

import { AsyncLocalStorage } from "node:async_hooks";
import type { TraceOptions } from "./options.js";

type Headers = Record<string, string>;

/** The little that is used of what a program registers with `@opentelemetry/api`. */
interface OpenTelemetry {
  context?: {
    active(): Context;
    with<T>(context: Context, work: () => T): T;
  };
  propagation?: {
    inject(context: Context, carrier: Headers, setter: typeof ACCESS): void;
    extract(context: Context, carrier: Headers, getter: typeof ACCESS): Context;
  };
}

interface Context {
  getValue(key: symbol): unknown;
  deleteValue(key: symbol): Context;
}

/** Every copy of the API's version 1 shares these, so this package need not load one. */
const API = Symbol.for("opentelemetry.js.api.1");
const SPAN = Symbol.for("OpenTelemetry Context Key SPAN");
const ACCESS = {
  keys: (carrier: Headers): string[] => Object.keys(carrier),
  get: (carrier: Headers, name: string): string | undefined => carrier[name],
  set: (carrier: Headers, name: string, value: string): void => {
    carrier[name] = value;
  },
};

const attempts = new AsyncLocalStorage<Headers>();

function openTelemetry(): OpenTelemetry {
  return (globalThis as { [API]?: OpenTelemetry })[API] ?? {};
}

/** A header that no request can hold must not cost a task. */
function spell({ traceparent, tracestate }: TraceOptions): Headers {
  const fits = (text: string | undefined): text is string => /^[ -~]+$/.test(text ?? "");
  if (!fits(traceparent)) return {};
  return fits(tracestate) ? { traceparent, tracestate } : { traceparent };
}

/**
 * Those of the program's active span, or else of the attempt whose handler is calling.
 * @internal
 */
export function traceHeaders(): Headers {
  const [{ context, propagation }, found] = [openTelemetry(), {} as Headers];
  if (context) propagation?.inject(context.active(), found, ACCESS);
  return found.traceparent ? spell(found) : (attempts.getStore() ?? {});
}

/**
 * Runs a handler in its attempt's context, and not in that in which its worker began.
 * @internal
 */
export function withinTrace<T>(attempt: TraceOptions, handler: () => T): T {
  const { context, propagation } = openTelemetry();
  const active = context?.active();
  if (!attempt.traceparent && !attempts.getStore() && !active?.getValue(SPAN)) return handler();
  const headers = spell(attempt);
  const run = (): T => attempts.run(headers, handler);
  if (!context || !propagation || !active) return run();
  return context.with(propagation.extract(active.deleteValue(SPAN), headers, ACCESS), run);
}
