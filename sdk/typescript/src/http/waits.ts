// Waits that may be longer than one request.

import { millis } from "../duration.js";
import { Held, Timeout } from "../errors.js";
import type { TimeoutOptions, WaitOptions } from "../options.js";
import { bounded, sleep } from "../time.js";
import { type Request, type Transport, WAIT_MS_MAX } from "./transport.js";

/** Short enough to notice a frozen sidecar, and to pass most proxies. */
const POLL_MS = 50_000;
/** How long after a timeout the sidecar's last answer may take. */
const GRACE_MS = 5_000;

/** A function that gives what is left of `ms`. */
export function countdown(ms: number): () => number {
  const end = performance.now() + ms;
  return () => Math.max(0, end - performance.now());
}

/** Asks until the answer is `over` or the timeout ends, and returns the last answer. */
export function poll<T>(
  transport: Transport,
  { timeout = Infinity, signal: outer }: TimeoutOptions,
  request: (last: T | undefined) => Request,
  over: (answer: T) => boolean,
  graceMs = GRACE_MS,
): Promise<T> {
  const timeoutMs = millis("timeout", timeout);
  const left = countdown(timeoutMs);
  const late = (): Error => new Timeout(`the sidecar gave no answer within ${timeoutMs} ms`);
  return bounded(timeoutMs + graceMs, outer, late, async (signal) => {
    const waitMs = (): number => Math.min(left(), POLL_MS);
    for (let answer: T | undefined; ; ) {
      answer = await transport.call<T>({ ...request(answer), waitMs, signal });
      if (over(answer) || left() === 0) return answer;
    }
  });
}

/** Asks for a turn, and again after `Held` if the wait is longer than one request may be. */
export async function awaitTurn<T>(
  { wait = 0, signal }: WaitOptions,
  ask: (waiting: Pick<Request, "waitMs" | "signal">) => Promise<T>,
): Promise<T> {
  const left = countdown(millis("wait", wait));
  for (;;) {
    const [last, pause] = [left() <= WAIT_MS_MAX, countdown(1000)];
    try {
      return await ask({ waitMs: () => Math.min(left(), WAIT_MS_MAX), signal });
    } catch (error) {
      if (last || !(error instanceof Held)) throw error;
      // A rate limit refuses at once when its next turn is too far off.
      await sleep(pause(), signal);
    }
  }
}
