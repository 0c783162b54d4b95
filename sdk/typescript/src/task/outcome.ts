import { TaskCancelled, TaskExpired, TaskFailed, Timeout } from "../errors.js";
import type { State } from "../types.js";

/** What both a task and the reply to a submission say. */
export interface Outcome<R> {
  id: string;
  state: State;
  result?: R;
  error?: string;
}

const ERRORS = { failed: TaskFailed, cancelled: TaskCancelled, expired: TaskExpired };

export function isFinal({ state }: { state: State }): boolean {
  return state === "succeeded" || state in ERRORS;
}

export function resultOf<R>({ id, state, result, error = "" }: Outcome<R>): R {
  if (state === "succeeded") return result as R;
  if (state in ERRORS) throw new ERRORS[state as keyof typeof ERRORS](id, state, error);
  throw new Timeout(`task ${id} is still ${state} after the timeout`);
}
