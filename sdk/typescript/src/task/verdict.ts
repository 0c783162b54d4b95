// How a handler ends without a result.

import { type Duration, spell } from "../duration.js";
import { BudgetSpent, ChildFailed, Held, Loop, NoQuorum, Rejected, Retracted } from "../errors.js";
import { describe } from "../problem.js";

/** Thrown by a handler, it fails the task now, whatever attempts are left. */
export class GiveUp extends Error {}

/** Thrown by a handler, it runs the task again after `delay`, and charges no attempt. */
export class Postpone extends Error {
  override readonly name = "Postpone";

  constructor(readonly delay: Duration = 0) {
    super(`postponed for ${spell("delay", delay)}`);
  }
}

export type Verdict =
  | { result: unknown }
  | { error: string; retry: boolean }
  | { postpone: Duration }
  | { park: string };

const HELD_PAUSE_MS = 1000;
/** Another attempt would meet these again. */
const FINAL = [GiveUp, ChildFailed, Loop, BudgetSpent, Rejected, NoQuorum, Retracted];

/** @internal */
export function verdictOn(thrown: unknown): Verdict {
  if (thrown instanceof Postpone) return { postpone: thrown.delay };
  if (thrown instanceof Held) return { postpone: HELD_PAUSE_MS * (0.5 + Math.random()) };

  return { error: describe(thrown), retry: !FINAL.some((kind) => thrown instanceof kind) };
}

/** @internal Another attempt would only make the same content again. */
export function badContent(what: string, cause: unknown): GiveUp {
  return new GiveUp(`bad ${what}: ${describe(cause)}`, { cause });
}
