import { NoQuorum, Retracted, TaskCancelled, TaskExpired, TaskFailed, Timeout } from "../errors.js";
import type { Flag, State } from "../types.js";

/** What both a task and the reply to a submission say. */
export interface Outcome<R> {
  id: string;
  state: State;
  result?: R;
  error?: string;
  noQuorum?: boolean;
  flags?: Flag[];
}

const ERRORS = { failed: TaskFailed, cancelled: TaskCancelled, expired: TaskExpired };

export function isFinal({ state }: { state: State }): boolean {
  return state === "succeeded" || state in ERRORS;
}

export function resultOf<R>({ id, state, result, error = "", noQuorum, flags }: Outcome<R>): R {
  const own = flags?.find(({ source }) => source === id);
  if (own) throw new Retracted(`the result of ${id} has been retracted: ${own.reason}`);
  if (noQuorum) throw new NoQuorum(`task ${id} failed: ${error}`);
  if (state === "succeeded") return result as R;
  if (state in ERRORS) throw new ERRORS[state as keyof typeof ERRORS](id, state, error);
  throw new Timeout(`task ${id} is still ${state} after the timeout`);
}
