import type { Duration } from "../duration.js";
import type { Request, Transport } from "../http/transport.js";
import { poll } from "../http/waits.js";
import type {
  Abortable,
  KeyOptions,
  TaskOptions,
  TimeoutOptions,
  TraceOptions,
} from "../options.js";
import { traceHeaders } from "../tracing.js";
import { spellTask } from "../trust/terms.js";
import type { State } from "../types.js";
import { TaskHandle } from "./handle.js";
import { isFinal, type Outcome, resultOf } from "./outcome.js";

export interface SubmitOptions extends KeyOptions, TaskOptions, TraceOptions, Abortable {
  /** The most that its whole run may spend, by unit. The unit `tasks` counts its tasks. */
  budget?: Record<string, number | bigint> | undefined;
  /** A spent budget waits for a person to raise it, instead of stopping the run. */
  escalateWhenSpent?: boolean | undefined;
  /** Tells a person if the run stays active this long with no `advance`. */
  flatAfter?: Duration | undefined;
  /** A result counts only once the submitter has called `accept`. See also `resultChecked`. */
  callerChecks?: boolean | undefined;
}

export interface Submitted<R = unknown> extends TaskHandle<R> {
  /** Whether the task was there already, perhaps from a try of this call whose reply was lost. */
  readonly duplicate: boolean;
  /** Its state when it was submitted. */
  readonly state: State;
}

function submission(subject: string, payload: unknown, options: TaskOptions): Request {
  const task = { ...options, subject, payload };
  return { method: "POST", path: "/v1/tasks", body: spellTask(task), headers: traceHeaders() };
}

export async function submit<R>(
  transport: Transport,
  subject: string,
  payload: unknown,
  { signal, ...options }: SubmitOptions,
): Promise<Submitted<R>> {
  const request = { ...submission(subject, payload, options), signal };
  const { id, duplicate, state } = await transport.call<Submitted>(request);
  return Object.assign(new TaskHandle<R>(transport, id), { duplicate, state });
}

export async function submitAndWait<R>(
  transport: Transport,
  subject: string,
  payload: unknown,
  { signal, timeout, ...options }: SubmitOptions & TimeoutOptions,
): Promise<R> {
  const first = submission(subject, payload, options);
  const request = (last: Outcome<R> | undefined): Request =>
    last ? { method: "GET", path: `/v1/tasks/${last.id}` } : first;
  return resultOf(await poll<Outcome<R>>(transport, { signal, timeout }, request, isFinal));
}
