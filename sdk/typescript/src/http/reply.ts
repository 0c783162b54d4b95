import { FencepostError, Unavailable } from "../errors.js";
import { decode } from "../json/decode.js";
import { describe, fromProblem, type Problem } from "../problem.js";
import { LATE, onAbort, within } from "../time.js";
import { present } from "../wire.js";
import type { Endpoint } from "./endpoint.js";
import { exchange, type Incoming, type Outgoing } from "./exchange.js";

/** How long a sidecar may be silent, beyond any wait that it was asked for. */
export const SILENCE_MS = 30_000;
/** A stream of events has a line every five seconds. */
export const STREAM_SILENCE_MS = 8_000;

export interface ServerEvent {
  name: string;
  id: string | undefined;
  data: unknown;
}

/** A reply whose body is still to be read. Only `close` and the caller's signal hang up. */
export class Reply {
  /** When the sidecar was last heard, by `performance.now()`. */
  heardAt = 0;
  /** How long the body may pause. */
  silenceMs = SILENCE_MS;
  /** Whether the sidecar was given up on for its silence, with the connection still open. */
  silent = false;
  #incoming: Incoming = { status: 0, retryAfter: null, chunks: () => [] };
  #finished = false;
  readonly #controller = new AbortController();
  readonly #unlisten: () => void;

  constructor(
    readonly endpoint: Endpoint,
    signal: AbortSignal | undefined,
  ) {
    this.#unlisten = onAbort(signal, () => this.#controller.abort(signal?.reason));
  }

  get status(): number {
    return this.#incoming.status;
  }

  get retryAfterMs(): number {
    const header = this.#incoming.retryAfter ?? "";
    return (/^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now()) || 0;
  }

  async ask(request: Omit<Outgoing, "signal">, silenceMs: number): Promise<void> {
    const { signal } = this.#controller;
    this.#incoming = await this.#hear(silenceMs, exchange(this.endpoint, { ...request, signal }));
  }

  /** Leaves the connection open, whatever becomes of the caller's signal. */
  detach(): void {
    this.#unlisten();
  }

  close(): void {
    this.#unlisten();
    if (!this.#finished) this.#controller.abort();
  }

  async json<T>(): Promise<T> {
    const text = await this.text();
    return present(this.status === 204 ? undefined : this.parse(text));
  }

  async problem(): Promise<FencepostError> {
    const [text, status] = [await this.text(), this.status];
    try {
      const problem = JSON.parse(text) as Problem;
      if (typeof problem.code === "string") return fromProblem({ ...problem, status });
    } catch {
      // A proxy, or some other service, has answered.
    }
    return fromProblem({ status, detail: `${this.#foreign(text)}, with status ${status}` });
  }

  parse(text: string): unknown {
    try {
      return decode(text);
    } catch (cause) {
      throw new FencepostError(this.#foreign(text), { cause });
    }
  }

  /** Whole lines. One that the end of the body cuts short is dropped. */
  async *lines(): AsyncGenerator<string> {
    let start = "";
    for await (const text of this.#texts()) {
      const lines = text.split("\n");
      lines[0] = start + lines[0];
      start = lines.pop() ?? "";
      for (const line of lines) yield line.endsWith("\r") ? line.slice(0, -1) : line;
    }
  }

  /** Server-sent events. A `problem` event is thrown. */
  async *events(): AsyncGenerator<ServerEvent> {
    this.silenceMs = STREAM_SILENCE_MS;
    let fields = new Map<string, string>();
    for await (const line of this.lines()) {
      const colon = line.indexOf(":");
      if (colon > 0) fields.set(line.slice(0, colon), line.slice(colon + 1).trimStart());
      if (line !== "") continue;
      const [name = "message", id, data] = ["event", "id", "data"].map((key) => fields.get(key));
      fields = new Map();
      if (data === undefined) continue;
      if (name === "problem") throw fromProblem(this.parse(data) as Problem);
      yield { name, id, data: present(this.parse(data)) };
    }
  }

  async text(): Promise<string> {
    let whole = "";
    for await (const text of this.#texts()) whole += text;
    return whole;
  }

  async *#texts(): AsyncGenerator<string> {
    const body = this.#incoming.chunks();
    const chunks = Array.isArray(body) ? body.values() : body[Symbol.asyncIterator]();
    const decoder = new TextDecoder();
    for (;;) {
      const chunk = await this.#hear(this.silenceMs, Promise.resolve(chunks.next()));
      if (chunk.done) break;
      yield decoder.decode(chunk.value, { stream: true });
    }
    this.#finished = true;
  }

  async #hear<T>(silenceMs: number, next: Promise<T>): Promise<T> {
    const sidecar = `the sidecar at ${this.endpoint.name}`;
    const heard = await within(silenceMs, next).catch((cause) => {
      this.#controller.signal.throwIfAborted();
      throw new Unavailable(`cannot reach ${sidecar}: ${describe(cause)}`, { cause });
    });
    this.silent = heard === LATE;
    if (heard === LATE) throw new Unavailable(`${sidecar} was silent for ${silenceMs} ms`);
    this.heardAt = performance.now();
    return heard;
  }

  #foreign(text: string): string {
    const start = JSON.stringify(text.slice(0, 80));
    return `${this.endpoint.name} did not answer as a Fencepost sidecar does: ${start}`;
  }
}
