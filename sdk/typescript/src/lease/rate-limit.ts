import type { Duration } from "../duration.js";
import type { Transport } from "../http/transport.js";
import { awaitTurn } from "../http/waits.js";
import type { WaitOptions } from "../options.js";
import { body, segment } from "../wire.js";

export interface Rate {
  count: number;
  per: Duration;
  /** How many turns may come at once after a quiet time. By default they are evenly spaced. */
  burst?: number | undefined;
}

/** So many turns in a period, across every process. */
export class RateLimit {
  readonly #transport: Transport;
  readonly #request: { method: "POST"; path: string; body: string };

  /** @internal */
  constructor(transport: Transport, name: string, rate: Rate) {
    const path = `/v1/rate-limits/${segment("a rate limit's name", name)}/acquire`;
    this.#transport = transport;
    this.#request = { method: "POST", path, body: body(rate) };
  }

  /** Resolves when the turn has come. Fails as `Held` if that is further off than the wait. */
  async acquire(options: WaitOptions = {}): Promise<void> {
    await awaitTurn(options, (waiting) => this.#transport.call({ ...this.#request, ...waiting }));
  }

  /** Runs `block` when its turn has come. */
  async run<T>(block: () => T | PromiseLike<T>, options?: WaitOptions): Promise<T> {
    await this.acquire(options);
    return block();
  }
}
