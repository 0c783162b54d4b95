/** Every error of this package. Match on its class or its `code`, and show its message. */
export class FencepostError extends Error {
  /** The sidecar's stable code. A newer sidecar may have codes with no class here. */
  readonly code: string;
  /** The HTTP status, if the sidecar gave the error. */
  readonly status: number | undefined;
  /** The field at fault, as the HTTP API spells it. */
  readonly field: string | undefined;

  constructor(message: string, details: ErrorDetails = {}) {
    super(message, "cause" in details ? { cause: details.cause } : undefined);
    this.name = new.target.name;
    this.code = details.code ?? new.target.code;
    this.status = details.status;
    this.field = details.field;
  }

  static readonly code: string = "other";
}

export interface ErrorDetails {
  code?: string | undefined;
  status?: number | undefined;
  field?: string | undefined;
  cause?: unknown;
}

/** The input is not valid. Nothing changed. */
export class InvalidInput extends FencepostError {
  static override readonly code = "invalid_input";
}

/** The token is missing or wrong. */
export class Unauthorized extends FencepostError {
  static override readonly code = "unauthorized";
}

/** The token, or the policy for the sidecar's agent, does not allow this. */
export class Forbidden extends FencepostError {
  static override readonly code = "forbidden";
}

export class NotFound extends FencepostError {
  static override readonly code = "not_found";
}

/** The state of the task or barrier forbids this. */
export class WrongState extends FencepostError {
  static override readonly code = "wrong_state";
}

/** Someone else has the lease, permit, turn or lock. Thrown by a handler, it postpones the task. */
export class Held extends FencepostError {
  static override readonly code = "held";
}

/** The fence no longer holds. Stop. */
export class Stale extends FencepostError {
  static override readonly code = "stale";
}

/** Why an attempt or a lease ended early: the `reason` of its `signal`. */
export class Stopped extends Stale {
  constructor(
    what: string,
    readonly reason: StopReason,
  ) {
    super(`${what}: ${reason}`);
  }
}

export type StopReason =
  | "cancelled"
  | "expired"
  | "timed_out"
  | "lease_lost"
  | "halted"
  | "parked"
  | "shutdown"
  | "longest_hold"
  | "broken"
  | (string & {});

/** A step that is unsafe to repeat may have happened. The task has failed. */
export class OutcomeUnknown extends FencepostError {
  static override readonly code = "outcome_unknown";
}

/** The shared log is not at the version that was asked for. */
export class WrongVersion extends FencepostError {
  static override readonly code = "wrong_version";
  /** The version that it is at. */
  readonly current: number;

  constructor(message: string, details: ErrorDetails & { current?: number } = {}) {
    super(message, details);
    this.current = details.current ?? 0;
  }
}

/** A call by fence cannot end yet. Pass `wait` to `park`. A handler never sees this. */
export class MustWait extends FencepostError {
  static override readonly code = "must_wait";
  /** An opaque token. */
  readonly wait: string;

  constructor(message: string, details: ErrorDetails & { wait?: string } = {}) {
    super(message, details);
    this.wait = details.wait ?? "";
  }
}

/** A child did not succeed, or a question got no answer. Thrown by a handler, it gives up. */
export class ChildFailed extends FencepostError {
  static override readonly code = "child_failed";
}

/** A delegation, wait or hop would go in a circle. Thrown by a handler, it gives up. */
export class Loop extends FencepostError {
  static override readonly code = "loop";
}

/** The run's budget has no room, and the run is stopped. */
export class BudgetSpent extends FencepostError {
  static override readonly code = "budget_spent";
}

/** A stored record is unsigned, forged or unauthorised, and was not acted on. */
export class Untrusted extends FencepostError {
  static override readonly code = "untrusted";
}

/** A result did not pass its check. Thrown by a handler, it gives up. */
export class Rejected extends FencepostError {
  static override readonly code = "rejected";
}

/** No answer reached a vote's threshold. Thrown by a handler, it gives up. */
export class NoQuorum extends FencepostError {
  static override readonly code = "no_quorum";
}

/** The result has been retracted. Thrown by a handler, it gives up. */
export class Retracted extends FencepostError {
  static override readonly code = "retracted";
}

export class TooLarge extends FencepostError {
  static override readonly code = "too_large";
}

/** The key or name is in use for other content. */
export class Conflict extends FencepostError {
  static override readonly code = "conflict";
}

/** A stored record is damaged. */
export class Corrupt extends FencepostError {
  static override readonly code = "corrupt";
}

/** A stored record needs a newer sidecar. */
export class Unsupported extends FencepostError {
  static override readonly code = "unsupported";
}

export class BrokerRefused extends FencepostError {
  static override readonly code = "broker_refused";
}

/** No sidecar, or no broker, served the request in time. It may still have taken effect. */
export class Unavailable extends FencepostError {
  static override readonly code: string = "unavailable";
}

export class Overloaded extends Unavailable {
  static override readonly code = "overloaded";
}

export class Draining extends Unavailable {
  static override readonly code = "draining";
}

/** The broker has no room. */
export class Full extends Unavailable {
  static override readonly code = "full";
}

/** A wait reached its `timeout`. The task or barrier goes on. */
export class Timeout extends FencepostError {
  static override readonly code = "timeout";
}

/** An awaited task ended without a result. */
export class TaskError extends FencepostError {
  constructor(
    readonly taskId: string,
    state: string,
    /** The task's own `error`. */
    readonly reason: string,
  ) {
    super(`task ${taskId} ${state === "cancelled" ? "was cancelled" : state}: ${reason}`);
  }
}

export class TaskFailed extends TaskError {
  static override readonly code = "task_failed";
}

export class TaskCancelled extends TaskError {
  static override readonly code = "task_cancelled";
}

export class TaskExpired extends TaskError {
  static override readonly code = "task_expired";
}
