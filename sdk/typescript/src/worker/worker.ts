import process from "node:process";
import { type Duration, millis } from "../duration.js";
import { FencepostError, InvalidInput, type StopReason, Unavailable } from "../errors.js";
import type { Reply } from "../http/reply.js";
import type { Transport } from "../http/transport.js";
import { describe } from "../problem.js";
import { LATE, sharedController, sleep, within } from "../time.js";
import { merge } from "../wire.js";
import { Attachment } from "./attachment.js";
import type { Handler } from "./attempt.js";
import { type Crew, Job } from "./job.js";
import { type Grip, Reports } from "./reports.js";
import type { Delivery, SourceOptions } from "./source.js";

export interface WorkerOptions extends SourceOptions {
  /** How many handlers run at once. Default: 1. */
  concurrency?: number | undefined;
  /** Stops an attempt that reports no progress for this long. */
  progressTimeout?: Duration | undefined;
  /** Told of handlers that throw, and of trouble with the sidecar. Default: a process warning. */
  onError?: ((error: unknown) => void) | undefined;
}

/** How long a handler that was told to stop may take, and then how long its report may. */
const GRACE_MS = 5000;
const REATTACH_PAUSE_MS = 50;

/** Runs a handler on tasks. It keeps the process alive until it has shut down. */
export class Worker {
  readonly #crew: Crew;
  readonly #source: string;
  readonly #onError: (error: unknown) => void;
  readonly #jobs = new Map<string, { job: Job; done: Promise<void> }>();
  readonly #over = sharedController();
  #attachment: Attachment | undefined;
  /** Whether the latest attachment may list an attempt that cannot be reported. */
  #disowned = false;
  #ended: Promise<void> = Promise.resolve();
  #draining: Promise<void> | undefined;

  private constructor(
    transport: Transport,
    source: string,
    handler: Handler,
    onError: (error: unknown) => void,
  ) {
    const { signal } = this.#over;
    const reports = new Reports(transport, () => ({ signal, prefer: this.#attachment?.endpoint }));
    this.#source = source;
    this.#onError = (error) => {
      if (!signal.aborted) onError(error);
    };
    this.#crew = { transport, reports, handler, signal, onError: this.#onError };
  }

  /** @internal */
  static async start(
    transport: Transport,
    source: string,
    handler: Handler<never>,
    onError = warn,
  ): Promise<Worker> {
    if (typeof handler !== "function") throw new InvalidInput("a handler must be a function");
    const worker = new Worker(transport, source, handler as Handler, onError);
    worker.#ended = worker.#work(await worker.#attach(transport.retryForMs));
    // `onError` has been told, so nobody has to call `ended`.
    worker.#ended.catch(() => {});
    return worker;
  }

  /**
   * Takes no more tasks, and waits up to `timeout` (30 s) for those that run. The rest are told to
   * stop, and go back to the queue with no attempt charged.
   */
  async shutdown({ timeout = "30s" }: { timeout?: Duration | undefined } = {}): Promise<void> {
    const timeoutMs = millis("timeout", timeout);
    this.#draining ??= this.#drain(timeoutMs);
    await this.#draining;
  }

  /** Resolves after a shutdown, or its group's removal. Rejects if a sidecar turned it away. */
  ended(): Promise<void> {
    return this.#ended;
  }

  async #attach(patienceMs: number): Promise<Attachment> {
    const body = (): string => {
      this.#disowned = false;
      const held = [...this.#jobs.values()].filter(({ job }) => job.holding);
      const holding = held.map(({ job: { delivery } }) => ({
        id: delivery.id,
        fence: delivery.fence,
      }));
      return merge(this.#source, JSON.stringify({ holding }));
    };
    const { transport, signal } = this.#crew;
    const closeLater = (reply: Reply): void => void this.#idle().then(() => reply.close());
    this.#attachment = await Attachment.open(transport, { body, signal, patienceMs, closeLater });
    if (this.#draining) this.#attachment.drain();
    return this.#attachment;
  }

  async #work(first: Attachment): Promise<void> {
    const { transport, signal } = this.#crew;
    try {
      for (let attachment = first; !(await this.#serve(attachment)); ) {
        this.#attachment = undefined;
        transport.after(attachment.endpoint);
        await sleep(REATTACH_PAUSE_MS, signal);
        attachment = await this.#attach(Infinity);
      }
    } catch (error) {
      if (signal.aborted) return;
      this.#onError(error);
      throw error;
    } finally {
      await this.shutdown();
    }
  }

  /** Works through one attachment until it is left, and says whether the worker's work is over. */
  async #serve(attachment: Attachment): Promise<boolean> {
    if (this.#disowned) attachment.leave();
    try {
      return await Promise.race([this.#listen(attachment), attachment.left.then(() => false)]);
    } finally {
      // A sidecar that is only frozen or draining would take a closed stream for our death.
      attachment.leave();
      void this.#idle().then(() => attachment.close());
    }
  }

  /** Goes on hearing stops after the attachment is left, since there may be no other yet. */
  async #listen(attachment: Attachment): Promise<boolean> {
    try {
      for await (const { name, data } of attachment.events) {
        if (name === "task" && !attachment.isLeft) this.#offered(attachment, data as Delivery);
        if (name === "stop") this.#stopped(data as Grip & { reason: StopReason });
        if (name === "draining" && this.#crew.transport.endpoints.length > 1) attachment.leave();
        if (name === "end") return true;
      }
    } catch (error) {
      if (attachment.isLeft) return false;
      if (!(error instanceof Unavailable)) throw error;
      this.#onError(
        new Unavailable(`a worker is attaching again: ${error.message}`, { cause: error }),
      );
    }
    return false;
  }

  #offered(attachment: Attachment, delivery: Delivery): void {
    const job = new Job(this.#crew, delivery);
    const taken = this.#draining ? Promise.resolve(undefined) : attachment.take(delivery);
    const done = taken
      .then((answer) => job.run(answer))
      .catch((error) => this.#unreported(job, error))
      .finally(() => this.#jobs.delete(keyOf(delivery)));
    this.#jobs.set(keyOf(delivery), { job, done });
  }

  /** Without a report, only the closing of its stream ends an attempt. */
  #unreported({ holding, delivery }: Job, cause: unknown): void {
    if (!holding || cause instanceof Unavailable) {
      this.#onError(cause);
      return;
    }
    this.#disowned = true;
    this.#attachment?.leave();
    const what = `no report on ${delivery.id} is accepted, so the worker attaches again without it`;
    this.#onError(new FencepostError(`${what}: ${describe(cause)}`, { cause }));
  }

  #stopped(stop: Grip & { reason: StopReason }): void {
    const known = this.#jobs.get(keyOf(stop));
    known?.job.stop(stop.reason);
    if (known && !known.job.reported) return;
    // Its report may have gone to another sidecar. Any report frees the slot that it has here.
    this.#crew.reports.store(stop, { postpone: 0 }, 0).catch(() => {});
  }

  /** Resolves once the jobs that there are now have ended. */
  #idle(): Promise<unknown> {
    return Promise.allSettled([...this.#jobs.values()].map(({ done }) => done));
  }

  async #drain(timeoutMs: number): Promise<void> {
    this.#attachment?.drain();
    const each = (act: (job: Job) => void): void => {
      for (const { job } of this.#jobs.values()) act(job);
    };
    const emptied = (async () => {
      while (this.#jobs.size > 0) await this.#idle();
    })();
    if ((await within(timeoutMs, emptied)) === LATE) {
      each((job) => job.stop("shutdown"));
      await within(GRACE_MS, emptied);
      each((job) => job.abandon());
      if ((await within(GRACE_MS, emptied)) === LATE) {
        const count = this.#jobs.size;
        this.#onError(new Unavailable(`a worker ended with ${count} of its reports not stored`));
      }
    }
    this.#over.abort(new Unavailable("the worker has shut down"));
  }
}

function keyOf({ id, fence }: Grip): string {
  return `${fence} ${id}`;
}

function warn(error: unknown): void {
  const cause = error instanceof Error ? error.cause : undefined;
  const isForeign = cause instanceof Error && !(cause instanceof FencepostError);
  const detail = isForeign ? cause.stack : undefined;
  process.emitWarning(describe(error), { type: "FencepostWarning", detail });
}
