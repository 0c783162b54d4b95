import { type Duration, spell } from "../duration.js";
import type { RetryOptions } from "../options.js";
import type { Hop } from "../run/types.js";
import type { Input } from "../trust/inputs.js";
import type { Signer } from "../trust/types.js";
import type { Origin, Tick } from "../types.js";
import { body, Json } from "../wire.js";

/** How tasks are claimed. */
export interface SourceOptions {
  /** How long a task stays claimed with no renewal. Default: 15 s. */
  lease?: Duration | undefined;
  /** Shown as the holder of its tasks. */
  name?: string | undefined;
  /** Each task holds a permit of each of these semaphores, given as name and permits. */
  semaphores?: Record<string, number> | undefined;
  /** Each task waits for a turn of each of these rate limits. */
  rateLimits?: Record<string, { count: number; per: Duration }> | undefined;
}

export interface GroupOptions extends RetryOptions {
  /** A new group starts with the events published from now on, not with all that are retained. */
  onlyNew?: boolean | undefined;
}

/** A task as it is handed to an agent. */
export interface Delivery<P = unknown> {
  id: string;
  subject: string;
  payload: P;
  attempt: number;
  fence: number;
  deadline: Date;
  event?: Origin;
  tick?: Tick;
  hop?: Hop;
  instructions?: string;
  inputs?: Input[];
  sender?: Signer;
  rejection?: string;
  traceparent?: string;
  tracestate?: string;
}

/** @internal */
export function source(
  subject: string,
  { rateLimits, ...options }: SourceOptions,
  group?: GroupOptions & { name: string },
): string {
  const rates = Object.entries(rateLimits ?? {}).map(([name, rate]) => [
    name,
    { ...rate, per: spell("per", rate.per) },
  ]);
  return body({
    ...options,
    subject,
    rateLimits: rateLimits && Object.fromEntries(rates),
    group: group && new Json(body(group)),
  });
}
