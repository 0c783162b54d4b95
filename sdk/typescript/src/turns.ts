import { Held } from "./errors.js";
import { LATE, within } from "./time.js";

/** Lets the calls that share a key run one at a time, in order. */
export class Turns<K> {
  readonly #last = new Map<K, Promise<unknown>>();

  /** Fails as `Held` if the turn has not come after `waitMs`. `what` names what is shared. */
  async take<T>(key: K, what: string, waitMs: number, work: () => Promise<T>): Promise<T> {
    const before = this.#last.get(key);
    let done = (): void => {};
    const mine = new Promise<void>((resolve) => {
      done = resolve;
    });
    const last = Promise.all([before, mine]).then(() => {
      if (this.#last.get(key) === last) this.#last.delete(key);
    });
    this.#last.set(key, last);
    try {
      if (before && (await within(waitMs, before)) === LATE) {
        throw new Held(`${what} stayed in use by another call for ${waitMs} ms`);
      }
      return await work();
    } finally {
      done();
    }
  }
}
