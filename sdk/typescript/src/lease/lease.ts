import type { Duration } from "../duration.js";
import { Unavailable } from "../errors.js";
import { follow } from "../http/streams.js";
import type { Transport } from "../http/transport.js";
import { awaitTurn } from "../http/waits.js";
import type { Abortable, WaitOptions } from "../options.js";
import type { Holding, LeaseStatus } from "../types.js";
import { body, segment } from "../wire.js";
import { FencedLease, Permit, readValue } from "./grant.js";
import { Hold } from "./hold.js";

export interface SemaphoreOptions {
  /** How long it outlasts its last renewal. Default: 15 s. */
  ttl?: Duration | undefined;
  /** Shown to those who find it held. */
  holder?: string | undefined;
}

export interface LeaseOptions extends SemaphoreOptions {
  /** Ends a holder that is alive but stuck. */
  longestHold?: Duration | undefined;
}

/** What a scoped block is given. The signal aborts with a `Stopped` error on loss. */
export type Scoped<G> = Omit<G, "renew" | "release"> & { readonly signal: AbortSignal };

/** What leases and semaphores have in common. */
export abstract class Lock<G extends Permit> {
  readonly name: string;
  /** @internal */
  protected readonly transport: Transport;
  /** @internal */
  protected readonly path: string;
  readonly #what: string;
  readonly #terms: LeaseOptions;

  /** @internal */
  constructor(transport: Transport, kind: string, name: string, terms: LeaseOptions) {
    this.name = name;
    this.transport = transport;
    this.path = `/v1/${kind}s/${segment(`a ${kind}'s name`, name)}`;
    this.#what = `the ${kind} ${JSON.stringify(name)}`;
    this.#terms = terms;
  }

  /** Acts for the holder that has this fence, from any process. */
  abstract under(fence: number): G;

  /**
   * Runs `block` while holding it, and releases it afterwards. Renewal is automatic, even while the
   * event loop is blocked. If it was lost before the block ended, this throws `Stopped`.
   */
  async hold<T>(
    block: (held: Scoped<G>) => T | PromiseLike<T>,
    options: WaitOptions = {},
  ): Promise<T> {
    const run = (fence: number, signal: AbortSignal): T | PromiseLike<T> =>
      block(Object.assign(this.under(fence), { signal }));
    return Hold.around(this.transport, this.path, this.#what, this.#terms, options, run);
  }

  /** Takes it with no automatic renewal: it lasts only while `renew` is called. */
  async acquire(options: WaitOptions = {}): Promise<G> {
    const path = `${this.path}/acquire`;
    const request = { method: "POST", path, body: body(this.#terms) } as const;
    const { fence } = await awaitTurn(options, (waiting) =>
      this.transport.call<{ fence: number }>({ ...request, ...waiting }),
    );
    return this.under(fence);
  }

  status(): Promise<LeaseStatus> {
    return this.transport.call({ method: "GET", path: this.path });
  }
}

/** A name that so many may hold at once. */
export class Semaphore extends Lock<Permit> {
  under(fence: number): Permit {
    return new Permit(this.transport, this.path, this.name, fence);
  }
}

/** A name that one holder at a time has. */
export class Lease extends Lock<FencedLease> {
  under(fence: number): FencedLease {
    return new FencedLease(this.transport, this.path, this.name, fence);
  }

  /** Reads a value without holding the lease. */
  value<T = unknown>(key: string): Promise<T | undefined> {
    return readValue(this.transport, this.path, key);
  }

  /** Its holder, or `null`, now and at each change: the leader, if the lease is a role. */
  async *follow({ signal }: Abortable = {}): AsyncGenerator<Holding | null, void> {
    const path = `${this.path}/events`;
    let last: number | undefined;
    for await (const { holder } of follow<Change>(this.transport, path, "holder", signal)) {
      // A resumed stream starts with the present holder again.
      const fence = holder?.fence ?? 0;
      if (fence !== last) yield holder;
      last = fence;
    }
  }

  /** Takes it from its holder, and says who that was. */
  async break(): Promise<Holding | null> {
    // A repeat could break the next holder's lease.
    const inDoubt = async (cause: Unavailable): Promise<never> => {
      throw new Unavailable("the lease may or may not have been broken: see its status", { cause });
    };
    const request = { method: "POST", path: `${this.path}/break`, body: "{}", inDoubt } as const;
    return (await this.transport.call<{ broken: Holding | null }>(request)).broken;
  }
}

interface Change {
  holder: Holding | null;
}
