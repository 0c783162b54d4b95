import { Unavailable } from "../errors.js";
import { sleep } from "../time.js";

const [FIRST_MS, LONGEST_MS] = [25, 500];
/** Of a try that took longer than any silence we allow, the rest was a wait or a blocked loop. */
const CHARGE_MS_MAX = 30_000;

/** The pauses between the tries of one call, and the end of its patience. */
export class Backoff {
  #spentMs = 0;
  #failures = 0;
  #triedAt: number | undefined;

  /** Throws `error`, unless it may pass and there is time for another try. */
  async pause(
    error: unknown,
    patienceMs: number,
    signal: AbortSignal | undefined,
    leastMs = 0,
  ): Promise<void> {
    signal?.throwIfAborted();
    if (!(error instanceof Unavailable)) throw error;
    // Tries are charged one by one, so that a blocked event loop cannot use up all the patience.
    const tookMs = performance.now() - (this.#triedAt ?? Infinity);
    this.#spentMs += Math.max(0, Math.min(tookMs, CHARGE_MS_MAX, patienceMs / 2));
    const ownMs = Math.min(FIRST_MS * 2 ** this.#failures++, LONGEST_MS) * (0.5 + Math.random());
    const pauseMs = Math.max(ownMs, leastMs);
    this.#spentMs += pauseMs;
    if (this.#spentMs > patienceMs) throw error;
    await sleep(pauseMs, signal);
    this.#triedAt = performance.now();
  }
}
