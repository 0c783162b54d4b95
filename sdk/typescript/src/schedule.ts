import type { Duration } from "./duration.js";
import type { Request, Transport } from "./http/transport.js";
import type { Abortable, RetryOptions } from "./options.js";
import type { SubmitOptions } from "./task/submit.js";
import type { Signer } from "./trust/types.js";
import { body, segment } from "./wire.js";

type TaskTerms = Pick<
  SubmitOptions,
  | "deadline"
  | "priority"
  | "concurrencyKey"
  | "concurrencyLimit"
  | "escalate"
  | "budget"
  | "escalateWhenSpent"
  | "flatAfter"
>;

/** When a schedule fires, and the options of each tick's task. */
export interface ScheduleOptions extends RetryOptions, TaskTerms, Abortable {
  /** An IANA name. Default: `UTC`. */
  timeZone?: string | undefined;
  /** Which of the ticks that are later than the grace fire. Default: `latest`. */
  missed?: "latest" | "skip" | "all" | `all=${number}` | undefined;
  /** How late a tick may be without counting as missed. Default: 1 minute. */
  grace?: Duration | undefined;
  /** Skips a tick while the last one's task has not ended. */
  skipOverlap?: boolean | undefined;
}

export interface ScheduleStatus<P = unknown> {
  name: string;
  cron: string;
  timeZone: string;
  subject: string;
  payload?: P;
  maxAttempts: number;
  taskDeadline: string;
  missed: string;
  grace: string;
  skipOverlap: boolean;
  paused: boolean;
  /** Absent while it is paused. One in the past is waiting for a keeper. */
  nextAt?: Date;
  /** Whether a tick has waited for longer than the grace. */
  overdue: boolean;
  /** The latest tick that fired, and its task's id. */
  last?: { at: Date; task: string };
  /** The latest tick that was passed over, as missed or as overlapping. */
  skippedAt?: Date;
  /** The latest tick that could not fire, and why. */
  error?: { at: Date; message: string };
  /** Who signed it. */
  sender?: Signer;
}

/** A task for each tick of a cron expression. It may not exist yet. */
export class Schedule<P = unknown> {
  readonly name: string;
  readonly #transport: Transport;
  readonly #path: string;

  /** @internal */
  constructor(transport: Transport, name: string) {
    this.name = name;
    this.#transport = transport;
    this.#path = `/v1/schedules/${segment("a schedule's name", name)}`;
  }

  /** Creates or replaces it. Setting the same again changes nothing. */
  async set(
    cron: string,
    subject: string,
    payload: P,
    { signal, ...options }: ScheduleOptions = {},
  ): Promise<ScheduleStatus<P>> {
    const text = body({ ...options, cron, subject, payload });
    return this.#transport.call({ method: "PUT", path: this.#path, body: text, signal });
  }

  /** Its terms, and its last and next firing. */
  status(): Promise<ScheduleStatus<P>> {
    return this.#transport.call({ method: "GET", path: this.#path });
  }

  /** Stops it from firing. Its tasks go on. */
  pause(): Promise<ScheduleStatus<P>> {
    return this.#transport.call({ method: "POST", path: `${this.#path}/pause` });
  }

  /** Lets it fire again. The ticks that passed in the pause never fire. */
  resume(): Promise<ScheduleStatus<P>> {
    return this.#transport.call({ method: "POST", path: `${this.#path}/resume` });
  }

  /** Removes it, and says whether it was there. Its tasks go on. */
  async remove(): Promise<boolean> {
    const request: Request = { method: "DELETE", path: this.#path };
    return (await this.#transport.call<{ removed: boolean }>(request)).removed;
  }
}
