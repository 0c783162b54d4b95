import { NotFound } from "../errors.js";
import type { Transport } from "../http/transport.js";
import { handoff, type OwnChild } from "../run/child.js";
import type { Parking } from "../run/parking.js";
import type { Hop } from "../run/types.js";
import { Owner } from "../task/owner.js";
import type { Input } from "../trust/inputs.js";
import type { Signer } from "../trust/types.js";
import type { Checkpoint, Origin, Tick } from "../types.js";
import type { Progress } from "./progress.js";
import type { Delivery } from "./source.js";

/**
 * Its return value is the task's result. What it throws fails the attempt, except `GiveUp`,
 * `Postpone` and `Held`. After a call has parked the task, it runs again from the top.
 */
export type Handler<P = unknown> = (payload: P, attempt: Attempt) => unknown;

/** One run of a handler on one task. */
export class Attempt extends Owner {
  /** What the task was submitted to. For a subscriber, the event's topic. */
  readonly subject: string;
  /** Which attempt this is, from 1. A postponed attempt's number is used again. */
  readonly number: number;
  /** When the task expires, by the broker's clock. */
  readonly deadline: Date;
  /** For a subscriber: the event that it is handling. */
  readonly event: Origin | undefined;
  /** If a schedule submitted the task: which, and for what time. */
  readonly tick: Tick | undefined;
  /** If the task was handed off, or redoes a rejected result: by whom, and why. */
  readonly hop: Hop | undefined;
  /** What its assigner says to do. What came from peers and tools is in `inputs`. */
  readonly instructions: string | undefined;
  /** A verifier's end with `result`, the result to check. */
  readonly inputs: readonly Input[];
  /** Who signed the task, or the event. */
  readonly sender: Signer | undefined;
  /** Why the last result for this work was rejected, if one was. */
  readonly rejection: string | undefined;
  /** The W3C context for its spans: its own span if that is exported, or else the task's. */
  readonly traceparent: string | undefined;
  readonly tracestate: string | undefined;
  readonly #parking: Parking;
  readonly #stop: AbortController;
  readonly #progress: Progress;

  /** @internal */
  constructor(
    transport: Transport,
    delivery: Delivery,
    sending: { signal: AbortSignal; patienceMs: number },
    stop: AbortController,
    progress: Progress,
    parking: Parking,
  ) {
    super(transport, delivery.id, delivery.fence, sending, parking);
    this.subject = delivery.subject;
    this.number = delivery.attempt;
    this.deadline = delivery.deadline;
    this.event = delivery.event;
    this.tick = delivery.tick;
    this.hop = delivery.hop;
    this.instructions = delivery.instructions;
    this.inputs = delivery.inputs ?? [];
    this.sender = delivery.sender;
    this.rejection = delivery.rejection;
    this.traceparent = delivery.traceparent;
    this.tracestate = delivery.tracestate;
    this.#parking = parking;
    this.#stop = stop;
    this.#progress = progress;
  }

  /** The input with this name. Throws `NotFound` if there is none. */
  input<T = unknown>(name: string): Input<T> {
    const found = this.inputs.findLast((input) => input.name === name);
    if (found) return found as Input<T>;
    throw new NotFound(`task ${this.id} has no input named ${JSON.stringify(name)}`);
  }

  /** Aborts with a `Stopped` error when the handler should stop. Its result then doesn't count. */
  get signal(): AbortSignal {
    return this.#stop.signal;
  }

  /**
   * Reports progress, of up to 8 KiB. A bad value throws at once, and the promise never rejects.
   * Await it only before blocking the event loop, which would hold the report back.
   */
  progress(report: unknown): Promise<void> {
    return this.#progress.report(report);
  }

  /**
   * Passes the work on, and never returns. The successor resumes from `checkpoint`, or else from
   * this task's last, and this task ends as it does. A hop that repeats one before throws `Loop`.
   */
  async handOff(to: OwnChild, reason: string, checkpoint?: Checkpoint): Promise<never> {
    const request = this.caller.request("handoff", handoff(to, reason, checkpoint));
    return this.#parking.handOff(() => this.caller.transport.call(request));
  }
}
