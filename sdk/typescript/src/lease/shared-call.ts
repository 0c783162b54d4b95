import type { Duration } from "../duration.js";
import type { Opened } from "../http/streams.js";
import type { Transport } from "../http/transport.js";
import { decode } from "../json/decode.js";
import type { WaitOptions } from "../options.js";
import { Parking } from "../run/parking.js";
import { body, present, segment } from "../wire.js";
import { openHold } from "./hold.js";

export interface SharedCallOptions {
  /** How long an answer stays fresh. */
  ttl: Duration;
  /** How long after a caller's sidecar dies another makes the call. Default: 15 s. */
  lease?: Duration | undefined;
}

export interface Shared<T> {
  value: T;
  /** Whether the answer came from another call. */
  hit: boolean;
}

/** Sharing is a courtesy to others, so the caller does not wait out a long outage for it. */
const SHARE_PATIENCE_MS = 5000;

/** One call for one question, however many ask it. */
export class SharedCall {
  readonly #transport: Transport;
  readonly #path: string;
  readonly #terms: SharedCallOptions;

  /** @internal */
  constructor(transport: Transport, name: string, terms: SharedCallOptions) {
    this.#transport = transport;
    this.#path = `/v1/shared-calls/${segment("a shared call's name", name)}`;
    this.#terms = terms;
  }

  /**
   * Returns a fresh answer, waits for a call that is under way (5 minutes by default), or makes the
   * call. An error is not shared: one of the waiters tries next.
   */
  async run<T>(
    call: () => T | PromiseLike<T>,
    { wait = "5m", signal }: WaitOptions = {},
  ): Promise<Shared<T>> {
    return Parking.scoped(
      () => openHold(this.#transport, this.#path, this.#terms, { wait, signal }),
      (opened) => this.#share(opened, call),
      ({ reply }) => reply.close(),
    );
  }

  async #share<T>({ reply, first }: Opened, call: () => T | PromiseLike<T>): Promise<Shared<T>> {
    try {
      const { value, fence } = first.data as { value: T; fence: number };
      if (first.name === "answer") return { value, hit: true };
      const text = body({ fence, value: await call() });
      const request = { method: "POST", path: `${this.#path}/answer`, body: text } as const;
      // The call was made, so its answer is worth having even if it can't be shared.
      await this.#transport
        .call({ ...request, prefer: reply.endpoint, patienceMs: SHARE_PATIENCE_MS })
        .catch(() => {});
      // The caller sees what the others will.
      return { value: present<Shared<T>>(decode(text)).value, hit: false };
    } finally {
      reply.close();
    }
  }
}
