import { randomUUID } from "node:crypto";
import { follow, list } from "./http/streams.js";
import type { Transport } from "./http/transport.js";
import type { Abortable } from "./options.js";
import type { LogEntry } from "./types.js";
import { body, query, segment } from "./wire.js";

export interface SharedLogOptions {
  /** Shown with this handle's entries. */
  author?: string | undefined;
}

export interface AppendOptions extends SharedLogOptions, Abortable {
  /** Appends only if the log is at this version, or else fails as `WrongVersion`. Empty is 0. */
  ifVersion?: number | undefined;
}

interface Versioned {
  version: number;
}

/** A memory that many agents write and read in one order. Versions count from 1. */
export class SharedLog<T = unknown> {
  readonly name: string;
  readonly #transport: Transport;
  readonly #path: string;
  readonly #options: SharedLogOptions;

  /** @internal */
  constructor(transport: Transport, name: string, options: SharedLogOptions) {
    this.name = name;
    this.#transport = transport;
    this.#path = `/v1/shared-logs/${segment("a log's name", name)}`;
    this.#options = options;
  }

  /** Adds one entry, however often the request is repeated, and gives its version. */
  async append(value: T, { signal, ...options }: AppendOptions = {}): Promise<number> {
    const text = body({ ...this.#options, ...options, value, callId: randomUUID() });
    const request = { method: "POST", path: `${this.#path}/entries`, body: text, signal } as const;
    return (await this.#transport.call<Versioned>(request)).version;
  }

  /** The latest version. */
  async head(): Promise<number> {
    return (await this.#transport.call<Versioned>({ method: "GET", path: this.#path })).version;
  }

  /** The entries `from` one version `to` another, both included. By default, all. */
  entries({
    signal,
    ...range
  }: Abortable & { from?: number | undefined; to?: number | undefined } = {}): AsyncGenerator<
    LogEntry<T>,
    void
  > {
    return list(this.#transport, `${this.#path}/entries${query(range)}`, signal);
  }

  /** Every entry from a version on (by default the first), once and in order, as it comes. */
  follow({
    signal,
    from = 1,
  }: Abortable & { from?: number | undefined } = {}): AsyncGenerator<LogEntry<T>, void> {
    return follow(this.#transport, `${this.#path}/events${query({ from })}`, "entry", signal);
  }
}
