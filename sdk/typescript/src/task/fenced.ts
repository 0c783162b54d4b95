import type { Duration } from "../duration.js";
import { handoff, type OwnChild } from "../run/child.js";
import type { Checkpoint } from "../types.js";
import { Owner } from "./owner.js";

/** An attempt that is driven by hand, from any process. Each call fails as `Stale` once it is over. */
export class FencedTask extends Owner {
  /** Renews the lease, and reports `progress` if it is given. */
  heartbeat(progress?: unknown): Promise<void> {
    return this.#post("heartbeat", progress === undefined ? {} : { progress });
  }

  /** `Rejected`, by the subject's schema, ends the attempt. */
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

  /** Ends the attempt until the wait is over. `wait` is that of a `MustWait` error. */
  park(wait: string): Promise<void> {
    return this.#post("park", { wait });
  }

  /** Ends the attempt by passing the work on, and returns the successor's id. */
  async handOff(to: OwnChild, reason: string, checkpoint?: Checkpoint): Promise<string> {
    return (await this.caller.post<{ id: string }>("handoff", handoff(to, reason, checkpoint))).id;
  }

  async #post(verb: string, fields: object): Promise<void> {
    await this.caller.post(verb, fields);
  }
}
