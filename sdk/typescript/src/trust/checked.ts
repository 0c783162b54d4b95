// A check function in the caller.

import { millis } from "../duration.js";
import { Forbidden, Rejected, WrongState } from "../errors.js";
import type { Transport } from "../http/transport.js";
import { countdown } from "../http/waits.js";
import type { TimeoutOptions } from "../options.js";
import { isFinal, resultOf } from "../task/outcome.js";
import { type SubmitOptions, submit } from "../task/submit.js";
import { type Check, objector } from "./review.js";

export type CheckedOptions = Omit<SubmitOptions, "callerChecks"> & TimeoutOptions;

/** @internal */
export async function resultChecked<R>(
  transport: Transport,
  subject: string,
  payload: unknown,
  check: Check<[result: R]>,
  { timeout = Infinity, ...options }: CheckedOptions,
): Promise<R> {
  const [objection, left] = [objector(check), countdown(millis("timeout", timeout))];
  const waiting = (): TimeoutOptions => ({ timeout: left(), signal: options.signal });
  const send = (callerChecks: boolean) =>
    submit<R>(transport, subject, payload, { ...options, callerChecks });
  const callerChecks = !options.verifier && !options.vote;
  const task = await send(callerChecks).catch((error) => {
    // The subject may have a verifier of its own. Any other refusal comes again.
    if (callerChecks && error instanceof Forbidden) return send(false);
    throw error;
  });

  let now = await task.waitForProposal(waiting());
  while (now.callerChecks && now.proposal) {
    const { fence, result } = now.proposal;
    const reason = await objection(result);
    try {
      now = await (reason === undefined ? task.accept(fence) : task.reject(fence, reason));
      if (reason === undefined && isFinal(now)) return resultOf(now);
    } catch (error) {
      // Another agent submitted it first, and decides.
      if (error instanceof Forbidden) {
        now = await task.wait(waiting());
        break;
      }
      // Another caller has decided, or the task has ended.
      if (!(error instanceof WrongState)) throw error;
    }
    now = await task.waitForProposal(waiting());
  }
  const result = resultOf(now);
  const reason = await objection(result);
  if (reason === undefined) return result;
  const message = `the result of ${task.id} does not pass the check, but is final: ${reason}`;
  throw new Rejected(`${message}; ask again in a new scope`);
}
