import { randomUUID } from "node:crypto";
import { follow, list } from "./http/streams.js";
import type { Transport } from "./http/transport.js";
import type { Abortable } from "./options.js";
import type { LogEntry } from "./types.js";
import { body, merge, query, segment } from "./wire.js";

export interface SharedLogOptions {
  /** Shown with this handle's entries. */
  author?: string | undefined;
}

export interface AppendOptions extends SharedLogOptions, Abortable {
  /** Appends only if the log is at this version, or else fails as `WrongVersion`. Empty is 0. */
  ifVersion?: number | undefined;
}

/** The sidecar searches from a known version for an append's first try, so it should be recent. */
const RECENT_MS = 1000;

/** A memory that many agents write and read in one order. Versions count from 1. */
export class SharedLog<T = unknown> {
  readonly name: string;
  readonly #transport: Transport;
  readonly #path: string;
  readonly #options: SharedLogOptions;
  #known = { version: 0, at: -Infinity };

  /** @internal */
  constructor(transport: Transport, name: string, options: SharedLogOptions) {
    this.name = name;
    this.#transport = transport;
    this.#path = `/v1/logs/${segment("a log's name", name)}`;
    this.#options = options;
  }

  /** Adds one entry, however often the request is repeated, and gives its version. */
  async append(value: T, { signal, ...options }: AppendOptions = {}): Promise<number> {
    const entry = body({ ...this.#options, ...options, value, call: randomUUID() });
    const recent = performance.now() - this.#known.at < RECENT_MS;
    const text = merge(entry, body({ after: recent ? this.#known.version : await this.head() }));
    const request = { method: "POST", path: `${this.#path}/entries`, body: text, signal } as const;
    return this.#learn(await this.#transport.call(request));
  }

  /** The latest version. */
  async head(): Promise<number> {
    return this.#learn(await this.#transport.call({ method: "GET", path: this.#path }));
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

  #learn({ version }: { version: number }): number {
    this.#known = { version, at: performance.now() };
    return version;
  }
}
