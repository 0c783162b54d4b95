// What to delegate.

import type { Duration } from "../duration.js";
import { InvalidInput } from "../errors.js";
import type { KeyOptions, TaskOptions } from "../options.js";
import { stored } from "../task/checkpoint.js";
import { spellTask } from "../trust/terms.js";
import type { Checkpoint } from "../types.js";
import { Json } from "../wire.js";

export interface ChildOptions extends TaskOptions {
  /** It is cut to the parent's. Default: nine tenths of the time that the parent has left. */
  deadline?: Duration | undefined;
  /** What happens at the deadline. Default: `fail`. */
  onExpiry?: "fail" | "skip" | "again" | "escalate" | undefined;
  /** With `again`: how many more times it is dispatched. Default: 1. */
  again?: number | undefined;
}

/** A task of the parent's own. It is never merged with another, and is cancelled with its parent. */
export interface OwnChild extends ChildOptions {
  subject: string;
  payload: unknown;
}

/** With `shared` or `join`, the parent only waits for a task that others may wait for too. */
export type Child =
  | OwnChild
  | (OwnChild & KeyOptions & { shared: true })
  | (ChildOptions & { join: string });

/** The payload of a compensation. It is content, so it keeps the sidecar's spelling. */
export interface Undo<I = unknown, R = unknown> {
  task: string;
  step: string;
  /** The key that the step's effect was given. */
  idempotency_key: string;
  /** The payload that was registered with the step. Raw bytes are in `input_base64`. */
  input: I;
  /** The step's result. Without one, the effect may or may not have happened. */
  result?: R;
}

/** @internal */
export function spellChild(field: string, child: Child): Json {
  if (typeof child === "object" && child !== null) return new Json(spellTask(child));
  throw new InvalidInput(`${field} must be an object such as { subject, payload }`, { field });
}

/** @internal */
export function handoff(to: OwnChild, reason: string, checkpoint?: Checkpoint): object {
  return { to: spellChild("to", to), reason, checkpoint: checkpoint && stored(checkpoint) };
}
