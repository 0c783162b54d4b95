import { type Duration, millis } from "./duration.js";
import { NotFound, Timeout } from "./errors.js";
import type { Transport } from "./http/transport.js";
import { countdown, poll } from "./http/waits.js";
import type { TimeoutOptions } from "./options.js";
import type { BarrierStatus } from "./types.js";
import { body, segment } from "./wire.js";

/** Only whoever opens the barrier has to give these. */
export interface BarrierOptions {
  /** Any so many different parties complete it. */
  parties?: number | undefined;
  /** Exactly these complete it. */
  partyNames?: readonly string[] | undefined;
  /** It expires this long after it is opened. */
  deadline?: Duration | undefined;
}

/** Lets agents meet by a deadline. A name serves once. */
export class Barrier {
  readonly name: string;
  readonly #transport: Transport;
  readonly #path: string;
  readonly #terms: BarrierOptions;

  /** @internal */
  constructor(transport: Transport, name: string, terms: BarrierOptions) {
    this.name = name;
    this.#transport = transport;
    this.#path = `/v1/barriers/${segment("a barrier's name", name)}`;
    this.#terms = terms;
  }

  /** Opens it without arriving. */
  async open(): Promise<BarrierStatus> {
    return this.#transport.call({ method: "PUT", path: this.#path, body: body(this.#terms) });
  }

  /** Records an arrival. The first opens the barrier. */
  async arrive(party: string, value?: unknown): Promise<BarrierStatus> {
    const text = body({ ...this.#terms, party, ...(value !== undefined && { value }) });
    return this.#transport.call({ method: "POST", path: `${this.#path}/arrive`, body: text });
  }

  status(): Promise<BarrierStatus> {
    return this.#transport.call({ method: "GET", path: this.#path });
  }

  /**
   * The barrier once it is complete or expired. Throws `Timeout` if it is open at the timeout.
   * Only with a timeout does it also wait for the barrier to be opened.
   */
  async wait({ timeout, signal }: TimeoutOptions = {}): Promise<BarrierStatus> {
    const request = { method: "GET", path: this.#path } as const;
    const over = ({ state }: BarrierStatus): boolean => state !== "open";
    if (timeout === undefined) await this.#transport.call({ ...request, signal });
    for (const left = countdown(millis("timeout", timeout ?? Infinity)); ; ) {
      try {
        const last = await poll(this.#transport, { timeout: left(), signal }, () => request, over);
        if (over(last)) return last;
        throw new Timeout(`the barrier ${this.name} is still open after the timeout`);
      } catch (error) {
        if (!(error instanceof NotFound) || left() === 0) throw error;
      }
    }
  }
}
