import type { Transport } from "./http/transport.js";
import { poll } from "./http/waits.js";
import type { TimeoutOptions } from "./options.js";
import { isFinal } from "./task/outcome.js";
import type { EventStatus } from "./types.js";
import { query, segment } from "./wire.js";

export interface EventOptions {
  /** Only these groups count. */
  groups?: readonly string[] | undefined;
}

export interface Published extends EventHandle {
  /** Whether the event was there already, perhaps from a try of this call whose reply was lost. */
  readonly duplicate: boolean;
}

/** An event, by its id. It works in any process. */
export class EventHandle {
  readonly id: string;
  readonly #transport: Transport;
  readonly #path: string;

  /** @internal */
  constructor(transport: Transport, id: string) {
    this.id = id;
    this.#transport = transport;
    this.#path = `/v1/events/${segment("an event's id", id)}`;
  }

  /** Which groups have handled it. */
  async status(options: EventOptions = {}): Promise<EventStatus> {
    return this.#transport.call(this.#ask(options));
  }

  /** Its status once every group's task has ended, or at the timeout. It waits for a group too. */
  async wait(options: EventOptions & TimeoutOptions = {}): Promise<EventStatus> {
    const over = ({ groups, missing = [] }: EventStatus): boolean =>
      groups.length > 0 && missing.length === 0 && groups.every(isFinal);
    return poll(this.#transport, options, () => this.#ask(options), over);
  }

  async payload<P = unknown>(): Promise<P> {
    const path = `${this.#path}/payload`;
    return (await this.#transport.call<{ payload: P }>({ method: "GET", path })).payload;
  }

  #ask({ groups }: EventOptions): { method: "GET"; path: string } {
    return { method: "GET", path: this.#path + query({ group: groups }) };
  }
}
