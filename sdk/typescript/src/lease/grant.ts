import type { Transport } from "../http/transport.js";
import { body, query, segment } from "../wire.js";
import { release } from "./hold.js";

/** A semaphore's permit, by its fence. Each call fails as `Stale` for an old holder. */
export class Permit {
  readonly name: string;
  /** Above that of every earlier holder. */
  readonly fence: number;
  readonly #transport: Transport;
  readonly #path: string;

  /** @internal */
  constructor(transport: Transport, path: string, name: string, fence: number) {
    this.name = name;
    this.fence = fence;
    this.#transport = transport;
    this.#path = path;
  }

  async renew(): Promise<void> {
    const text = body({ fence: this.fence });
    await this.#transport.call({ method: "POST", path: `${this.#path}/renew`, body: text });
  }

  release(): Promise<void> {
    return release(this.#transport, this.#path, this.fence);
  }
}

/** A lease, by its fence. The broker itself refuses an old holder's reads and writes. */
export class FencedLease extends Permit {
  readonly #transport: Transport;
  readonly #path: string;

  /** @internal */
  constructor(transport: Transport, path: string, name: string, fence: number) {
    super(transport, path, name, fence);
    this.#transport = transport;
    this.#path = path;
  }

  /** Sees all that earlier holders wrote. */
  get<T = unknown>(key: string): Promise<T | undefined> {
    return readValue(this.#transport, this.#path, key, this.fence);
  }

  async put(key: string, value: unknown): Promise<void> {
    const text = body({ fence: this.fence, value });
    await this.#transport.call({ method: "PUT", path: valuePath(this.#path, key), body: text });
  }

  async delete(key: string): Promise<void> {
    await this.#transport.call({ method: "DELETE", path: valuePath(this.#path, key, this.fence) });
  }
}

function valuePath(lease: string, key: string, fence?: number): string {
  return `${lease}/values/${segment("a value's key", key)}${query({ fence })}`;
}

/** @internal */
export async function readValue<T>(
  transport: Transport,
  lease: string,
  key: string,
  fence?: number,
): Promise<T | undefined> {
  const path = valuePath(lease, key, fence);
  return (await transport.call<{ value?: T }>({ method: "GET", path })).value;
}
