import { Draining, Overloaded, Unavailable } from "../errors.js";
import { merge } from "../wire.js";
import { Backoff } from "./backoff.js";
import type { Endpoint } from "./endpoint.js";
import { neverConnected } from "./exchange.js";
import { Reply, SILENCE_MS } from "./reply.js";

/** The longest `wait` that the sidecar takes. */
export const WAIT_MS_MAX = 600_000;
/** The longest that is left to `fetch`, which gives up after five minutes. */
export const FETCH_WAIT_MS_MAX = 240_000;
/** A slow link gets this much longer for each character of a body. */
const UPLOAD_MS_PER_CHAR = 0.001;

export interface Request {
  method: "GET" | "POST" | "PUT" | "DELETE";
  path: string;
  /** A function is called for each try. */
  body?: string | (() => string);
  headers?: Record<string, string>;
  /** The sidecar's `wait` for each try. */
  waitMs?: () => number;
  /** How much longer than usual the sidecar may take to answer. */
  slowMs?: number;
  /** Whether the reply is a stream of events. */
  lasting?: boolean;
  signal?: AbortSignal | undefined;
  /** How long to keep trying, instead of the client's `retryFor`. */
  patienceMs?: number | undefined;
  /** The sidecar to try first. */
  prefer?: Endpoint | undefined;
  /** Whether no other sidecar than that will do. */
  pinned?: boolean;
  /**
   * For a stream whose closing gives something back: is handed a try that got no answer, to close
   * it later. A frozen sidecar may yet wake and act on that try.
   */
  closeLater?: (reply: Reply) => void;
}

export interface Call<T> extends Request {
  /** Called before repeating a try that may have landed. Its answer, if any, ends the call. */
  inDoubt?: (cause: Unavailable) => Promise<T | undefined>;
}

/** Sends requests to one of several sidecars, and repeats them through an outage. */
export class Transport {
  #current = 0;
  #reached = false;

  constructor(
    readonly endpoints: Endpoint[],
    private readonly headers: Record<string, string>,
    readonly retryForMs: number,
    readonly connectTimeoutMs: number,
  ) {}

  call<T>(request: Call<T>): Promise<T> {
    const read = async (reply: Reply): Promise<T> => {
      const answer = await reply.json<T>();
      reply.close();
      return answer;
    };
    return this.open(request, read);
  }

  /** For a reply that is not JSON. */
  text(request: Request): Promise<string> {
    return this.open(request, async (reply) => {
      const text = await reply.text();
      reply.close();
      return text;
    });
  }

  /** For a request whose repeat fails as `Gone`: that is no error if an earlier try may have landed. */
  async remove(request: Request, Gone: abstract new (...args: never[]) => Error): Promise<void> {
    let mayHaveLanded = false;
    const inDoubt = async (): Promise<void> => {
      mayHaveLanded = true;
    };
    try {
      await this.call({ ...request, inDoubt });
    } catch (error) {
      if (!(mayHaveLanded && error instanceof Gone)) throw error;
    }
  }

  /** Tries until `read` has made something of a good reply, which is then the caller's to close. */
  async open<T>(request: Call<T>, read: (reply: Reply) => Promise<T>): Promise<T> {
    const { signal, pinned } = request;
    const backoff = new Backoff();
    let endpoint = request.prefer ?? this.#endpoint();
    for (let tries = 1; ; tries++) {
      signal?.throwIfAborted();
      const reply = new Reply(endpoint, signal);
      try {
        await this.#ask(reply, request);
        return await read(reply);
      } catch (error) {
        if (reply.silent && request.closeLater) request.closeLater(reply);
        else reply.close();
        signal?.throwIfAborted();
        if (!(error instanceof Unavailable)) throw error;
        if (!pinned) endpoint = this.after(endpoint);
        // Every sidecar is asked before any is waited for.
        if (pinned || tries % this.endpoints.length === 0) {
          const patienceMs = request.patienceMs ?? this.retryForMs;
          const [shown, limitMs] = this.#reached
            ? [error, patienceMs]
            : [this.#neverReached(error), this.connectTimeoutMs];
          await backoff.pause(shown, limitMs, signal, reply.retryAfterMs);
        }
        const refused = error instanceof Overloaded || error instanceof Draining;
        if (refused || neverConnected(error)) continue;
        const landed = await request.inDoubt?.(error);
        if (landed !== undefined) return landed;
      }
    }
  }

  /** Moves on from a sidecar that has failed. */
  after(failed: Endpoint): Endpoint {
    this.#current = (this.endpoints.indexOf(failed) + 1) % this.endpoints.length;
    return this.#endpoint();
  }

  #endpoint(): Endpoint {
    return this.endpoints[this.#current] as Endpoint;
  }

  async #ask(reply: Reply, request: Request): Promise<void> {
    let { path } = request;
    let body = typeof request.body === "function" ? request.body() : request.body;
    const waitMs = Math.ceil(request.waitMs?.() ?? 0);
    if (waitMs > 0 && body !== undefined) body = merge(body, `{"wait":"${waitMs}ms"}`);
    else if (waitMs > 0) path += `${path.includes("?") ? "&" : "?"}wait=${waitMs}ms`;
    const headers = { ...this.headers, ...request.headers };
    if (body !== undefined) headers["content-type"] = "application/json";
    const busyMs = waitMs + (request.slowMs ?? 0);
    const lasting = request.lasting === true || busyMs > FETCH_WAIT_MS_MAX;
    const silenceMs = busyMs + SILENCE_MS + Math.ceil((body?.length ?? 0) * UPLOAD_MS_PER_CHAR);
    await reply.ask({ method: request.method, path, headers, body, lasting }, silenceMs);
    this.#reached = true;
    if (reply.status >= 300) throw await reply.problem();
  }

  #neverReached(error: Unavailable): Unavailable {
    if (!neverConnected(error)) return error;
    const names = this.endpoints.map(({ name }) => name).join(" or ");
    return new Unavailable(
      `no sidecar is listening at ${names}. Start one with \`fencepost dev\`, or with ` +
        "`fencepost sidecar` if you have a broker, or set FENCEPOST_URL to where yours runs",
      { cause: error.cause },
    );
  }
}
