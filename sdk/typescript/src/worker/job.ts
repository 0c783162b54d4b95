import { FencepostError, Stopped, type StopReason } from "../errors.js";
import type { Transport } from "../http/transport.js";
import { type Leaving, Parking } from "../run/parking.js";
import { GiveUp, type Verdict, verdictOn } from "../task/verdict.js";
import { withinTrace } from "../tracing.js";
import { Attempt, type Handler } from "./attempt.js";
import { Progress } from "./progress.js";
import type { Reports } from "./reports.js";
import type { Delivery } from "./source.js";

/** What all of a worker's jobs share. */
export interface Crew {
  transport: Transport;
  reports: Reports;
  handler: Handler;
  onError: (error: unknown) => void;
  /** Aborts when the worker has ended. */
  signal: AbortSignal;
}

/** A task from its offer until its report is stored. */
export class Job {
  /** Whether the lease is ours to keep: the offer was confirmed, and no stop has come. */
  holding = false;
  /** Whether its report has been made. */
  reported = false;
  #stopped = false;
  #abandon = (): void => {};
  readonly #stop = new AbortController();

  constructor(
    private readonly crew: Crew,
    readonly delivery: Delivery,
  ) {}

  /** `taken` is the sidecar's answer to taking the offer, or `undefined` if there was none. */
  async run(taken: boolean | undefined): Promise<void> {
    if (taken === false) return;
    const { transport, reports } = this.crew;
    const patienceMs = Math.max(transport.retryForMs, Number(this.delivery.deadline) - Date.now());
    let verdict: Verdict | Leaving | undefined;
    if (taken && !this.#stopped) {
      this.holding = true;
      verdict = await new Promise((resolve) => {
        this.#abandon = () => resolve(undefined);
        void this.#handle(patienceMs).then(resolve);
      });
    }
    // After a shutdown this gives the task back. After any other stop it only frees the slot.
    if (this.#stopped) verdict = undefined;
    this.reported = true;
    if (verdict === "handed off") return;
    await reports.store(this.delivery, verdict ?? { postpone: 0 }, patienceMs);
  }

  stop(reason: StopReason): void {
    this.#stopped = true;
    if (reason !== "shutdown") this.holding = false;
    this.#abort(reason);
  }

  /** Stops waiting for a handler that ignores its signal. */
  abandon(): void {
    this.#abandon();
  }

  #abort(reason: StopReason): void {
    this.#stop.abort(new Stopped(`the attempt on ${this.delivery.id} was stopped`, reason));
  }

  #failed(cause: unknown): Verdict {
    const verdict = verdictOn(cause);
    if ("error" in verdict && !(cause instanceof GiveUp) && !this.#stop.signal.aborted) {
      const what = `attempt ${this.delivery.attempt} of ${this.delivery.id} failed`;
      const error = new FencepostError(`${what}: ${verdict.error}`, { cause });
      try {
        this.crew.onError(error);
      } catch {
        // A callback that throws must not lose the report.
      }
    }
    return verdict;
  }

  async #handle(patienceMs: number): Promise<Verdict | Leaving> {
    const { transport, reports, handler, signal } = this.crew;
    const [{ delivery }, sending] = [this, { signal, patienceMs }];
    const progress = new Progress(transport, delivery, reports.sending);
    const parking = new Parking(this.#stop.signal);
    const attempt = new Attempt(transport, delivery, sending, this.#stop, progress, parking);
    const handle = (): unknown => handler(delivery.payload, attempt);
    const ending = await parking
      .run(async () => ({ result: await withinTrace(delivery, handle) }))
      .catch((thrown) => this.#failed(thrown));
    if (parking.suspended) {
      this.#abort("parked");
      await parking.release();
    }
    await progress.sent;
    return ending;
  }
}
