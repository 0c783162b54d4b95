import { type Duration, millis } from "../duration.js";
import { Stale, Stopped, type StopReason, Unavailable } from "../errors.js";
import { type Reply, type ServerEvent, STREAM_SILENCE_MS } from "../http/reply.js";
import type { Request, Transport } from "../http/transport.js";
import { awaitTurn } from "../http/waits.js";
import type { WaitOptions } from "../options.js";
import { alarm, sharedController, within } from "../time.js";
import { body } from "../wire.js";

const DEFAULT_TTL = "15s";
/** A release that takes longer is left to the closing of the stream, or to the ttl. */
const RELEASE_MS = 5000;

/** A stream from one of the `hold` routes, and its first event. */
export interface Opened {
  reply: Reply;
  first: ServerEvent;
  events: AsyncIterable<ServerEvent>;
}

function open(
  transport: Transport,
  path: string,
  request: Partial<Request>,
  silenceMs: number,
): Promise<Opened> {
  const hold = { ...request, method: "POST", path: `${path}/hold`, lasting: true } as const;
  return transport.open(hold, async (reply) => {
    const events = reply.events(silenceMs);
    const first = await events.next();
    if (first.done) throw new Unavailable("the sidecar ended the stream before it had begun");
    return { reply, events, first: first.value };
  });
}

/** Waits for the grant. From then on only `reply.close` gives it back, not the caller's signal. */
export async function openHold(
  transport: Transport,
  path: string,
  terms: object,
  options: WaitOptions,
  silenceMs = STREAM_SILENCE_MS,
): Promise<Opened> {
  const text = body(terms);
  const opened = await awaitTurn(options, (waiting) =>
    open(transport, path, { ...waiting, body: text }, silenceMs),
  );
  opened.reply.detach();
  return opened;
}

/** A lease or permit that the sidecar renews, across its restarts, until `release`. */
export class Hold {
  readonly fence: number;
  readonly #lost = sharedController();
  readonly #over = sharedController();
  /** Every stream stays open to the end: a sidecar that wakes to a closed one would release. */
  readonly #replies: Reply[] = [];
  #releasing = false;
  #reason: StopReason | undefined;

  private constructor(
    private readonly transport: Transport,
    private readonly path: string,
    private readonly what: string,
    private readonly resumeTerms: object,
    private readonly marginMs: number,
    opened: Opened,
  ) {
    this.fence = (opened.first.data as { fence: number }).fence;
    void this.#keep(opened);
  }

  /** Runs `block` under a hold. If that was lost meanwhile, the block's result does not count. */
  static async around<T>(
    transport: Transport,
    path: string,
    what: string,
    terms: { ttl?: Duration | undefined; permits?: number },
    options: WaitOptions,
    block: (fence: number, signal: AbortSignal) => T | PromiseLike<T>,
  ): Promise<T> {
    const marginMs = millis("ttl", terms.ttl ?? DEFAULT_TTL) / 3;
    const opened = await openHold(transport, path, terms, options, silence(marginMs));
    const hold = new Hold(transport, path, what, terms, marginMs, opened);
    const lost = hold.#lost.signal;
    let result: T;
    try {
      result = await block(hold.fence, lost);
    } finally {
      await hold.#release();
    }
    lost.throwIfAborted();
    return result;
  }

  async #keep(first: Opened): Promise<void> {
    const { signal } = this.#over;
    for (let opened = first; !signal.aborted; ) {
      this.#replies.push(opened.reply);
      try {
        for await (const { name, data } of opened.events) {
          if (name === "lost") return this.#lose((data as { reason: StopReason }).reason);
        }
      } catch {
        // However the stream failed, resuming tells whether the lease is still ours.
      }
      if (signal.aborted || this.#releasing) return;
      const leftMs = this.marginMs - (performance.now() - opened.reply.heardAt);
      const cancel = alarm(leftMs, () => this.#lose("expired"));
      this.transport.after(opened.reply.endpoint);
      try {
        const text = body({ ...this.resumeTerms, fence: this.fence });
        const request = { body: text, signal, patienceMs: Infinity };
        opened = await open(this.transport, this.path, request, silence(this.marginMs));
      } catch {
        return signal.aborted ? undefined : this.#lose("expired");
      } finally {
        cancel();
      }
    }
  }

  #lose(reason: StopReason): void {
    this.#reason ??= reason;
    // Our own release looks like a loss to the stream, so the release's answer decides.
    if (this.#releasing) return;
    this.#lost.abort(new Stopped(`${this.what} was lost`, reason));
  }

  async #release(): Promise<void> {
    try {
      if (this.#lost.signal.aborted) return;
      this.#releasing = true;
      const sending = { patienceMs: RELEASE_MS, signal: this.#over.signal };
      await within(RELEASE_MS, release(this.transport, this.path, this.fence, sending));
    } catch (error) {
      // A loss that a blocked event loop has not heard of yet. Any other failure ends with the ttl.
      this.#releasing = false;
      if (error instanceof Stale) this.#lose(this.#reason ?? "expired");
    } finally {
      this.#over.abort();
      for (const reply of this.#replies) reply.close();
    }
  }
}

function silence(marginMs: number): number {
  return Math.max(STREAM_SILENCE_MS, marginMs / 2);
}

export async function release(
  transport: Transport,
  path: string,
  fence: number,
  sending?: Pick<Request, "patienceMs" | "signal">,
): Promise<void> {
  const request = { method: "POST", path: `${path}/release`, body: body({ fence }) } as const;
  await transport.remove({ ...request, ...sending }, Stale);
}
