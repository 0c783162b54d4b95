import { type Duration, millis } from "../duration.js";
import { Stale, Stopped, type StopReason } from "../errors.js";
import { STREAM_SILENCE_MS } from "../http/reply.js";
import { type Opened, openEvents } from "../http/streams.js";
import type { Request, Transport } from "../http/transport.js";
import { awaitTurn } from "../http/waits.js";
import type { WaitOptions } from "../options.js";
import { Parking } from "../run/parking.js";
import { sharedController, sleep, wallAlarm, within } from "../time.js";
import { body } from "../wire.js";

const DEFAULT_TTL = "15s";
/** A release that takes longer is left to the closing of the stream, or to the ttl. */
const RELEASE_MS = 5000;
const RESUME_PAUSE_MS = 20;

interface Grant {
  fence: number;
  remainingMs: number;
}

/** Waits for the grant. From then on only `reply.close` gives it back, not the caller's signal. */
export async function openHold(
  transport: Transport,
  path: string,
  terms: object,
  options: WaitOptions,
  silenceMs?: number,
): Promise<Opened> {
  const request = { path: `${path}/hold`, body: body(terms) };
  const opened = await awaitTurn(options, (waiting) =>
    openEvents(transport, { ...request, ...waiting }, silenceMs),
  );
  opened.reply.detach();
  return opened;
}

export async function release(
  transport: Transport,
  path: string,
  fence: number,
  sending?: Pick<Request, "prefer" | "signal">,
): Promise<void> {
  const request = { method: "POST", path: `${path}/release`, body: body({ fence }) } as const;
  await transport.remove({ ...request, ...sending }, Stale);
}

/** A lease or permit that the sidecar renews, across its restarts, while a block runs. */
export class Hold {
  readonly #lost = sharedController();
  readonly #over = sharedController();
  #cancelExpiry = (): void => {};
  /** Set once the block has ended. Our own release then looks like a loss to the stream. */
  #releasing = false;
  #reason: StopReason | undefined;

  private constructor(
    private readonly transport: Transport,
    private readonly path: string,
    private readonly what: string,
    private readonly silenceMs: number,
    private readonly fence: number,
    private opened: Opened,
  ) {}

  /** Runs `block` under a hold. If that was lost meanwhile, the block's result does not count. */
  static async around<T>(
    transport: Transport,
    path: string,
    what: string,
    terms: { ttl?: Duration | undefined },
    options: WaitOptions,
    block: (fence: number, signal: AbortSignal) => T | PromiseLike<T>,
  ): Promise<T> {
    // Short enough to move from a frozen sidecar to another before the lease runs out.
    const silenceMs = Math.min(STREAM_SILENCE_MS, millis("ttl", terms.ttl ?? DEFAULT_TTL) / 3);
    const acquire = async (): Promise<Hold> => {
      const opened = await openHold(transport, path, terms, options, Math.ceil(silenceMs));
      const { fence } = opened.first.data as Grant;
      const hold = new Hold(transport, path, what, Math.ceil(silenceMs), fence, opened);
      hold.#keep().catch(() => hold.#lose("expired"));
      return hold;
    };
    const use = async (hold: Hold): Promise<T> => {
      let result: T;
      try {
        result = await block(hold.fence, hold.#lost.signal);
      } finally {
        await hold.#release();
      }
      hold.#lost.signal.throwIfAborted();
      return result;
    };
    return Parking.scoped(acquire, use, (hold) => {
      hold.#abort("parked");
      return hold.#release();
    });
  }

  async #keep(): Promise<void> {
    const { transport } = this;
    const { signal } = this.#over;
    const resume = { path: `${this.path}/hold`, body: body({ fence: this.fence }), signal };
    for (;;) {
      await this.#listen();
      await sleep(RESUME_PAUSE_MS, signal);
      if (this.#reason || this.#releasing) return;
      const { reply } = this.opened;
      transport.after(reply.endpoint);
      this.opened = await openEvents(
        transport,
        // The signal closes a try that got no answer, once the hold is over.
        { ...resume, patienceMs: Infinity, closeLater() {} },
        this.silenceMs,
      );
      // Only now: closing the newest stream releases.
      reply.close();
    }
  }

  async #listen(): Promise<void> {
    this.#extend(this.opened.first.data as Grant);
    try {
      for await (const { name, data } of this.opened.events) {
        if (name === "held") this.#extend(data as Grant);
        if (name === "lost") return this.#lose((data as { reason: StopReason }).reason);
      }
    } catch {
      // However the stream failed, resuming tells whether the lease is still ours.
    }
  }

  #extend({ remainingMs }: Grant): void {
    this.#cancelExpiry();
    if (this.#releasing) return;
    this.#cancelExpiry = wallAlarm(remainingMs, () => this.#lose("expired"));
  }

  #lose(reason: StopReason): void {
    this.#reason ??= reason;
    if (!this.#releasing) this.#abort();
  }

  #abort(reason = this.#reason): void {
    this.#lost.abort(new Stopped(`${this.what} was lost`, reason ?? "expired"));
  }

  async #release(): Promise<void> {
    if (this.#releasing) return;
    this.#releasing = true;
    this.#cancelExpiry();
    const sending = { prefer: this.opened.reply.endpoint, signal: this.#over.signal };
    try {
      if (this.#reason) return;
      await within(RELEASE_MS, release(this.transport, this.path, this.fence, sending));
    } catch (error) {
      // A loss that a blocked event loop had not heard of yet.
      if (error instanceof Stale) this.#abort();
    } finally {
      this.#over.abort();
      this.opened.reply.close();
    }
  }
}
