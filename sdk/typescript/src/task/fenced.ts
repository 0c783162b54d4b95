import type { Duration } from "../duration.js";
import type { Transport } from "../http/transport.js";
import { body } from "../wire.js";
import { Owner } from "./owner.js";

/** An attempt that is driven by hand, from any process. Each call fails as `Stale` once it is over. */
export class FencedTask extends Owner {
  readonly #transport: Transport;

  /** @internal */
  constructor(transport: Transport, id: string, fence: number) {
    super(transport, id, fence);
    this.#transport = transport;
  }

  /** Renews the lease, and reports `progress` if it is given. */
  heartbeat(progress?: unknown): Promise<void> {
    return this.#post("heartbeat", progress === undefined ? {} : { progress });
  }

  complete(result: unknown): Promise<void> {
    return this.#post("complete", { result });
  }

  fail(error: string, options: { retry?: boolean | undefined } = {}): Promise<void> {
    return this.#post("fail", { ...options, error });
  }

  /** Queues the task again, and charges no attempt. */
  postpone(delay?: Duration): Promise<void> {
    return this.#post("postpone", { delay });
  }

  async #post(verb: string, fields: object): Promise<void> {
    const path = `/v1/tasks/${encodeURIComponent(this.id)}/${verb}`;
    const text = body({ ...fields, fence: this.fence });
    await this.#transport.call({ method: "POST", path, body: text });
  }
}
