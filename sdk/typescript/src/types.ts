// What the sidecar reports. Times are the broker's.

import type { Input } from "./trust/inputs.js";
import type { Signer } from "./trust/types.js";

export type State =
  | "queued"
  | "running"
  | "waiting"
  | "succeeded"
  | "failed"
  | "cancelled"
  | "expired";

/** Which of the tasks that are ready a worker starts first. */
export type Priority = "low" | "normal" | "high";

export interface Task<R = unknown> {
  id: string;
  subject: string;
  /** For a subscriber group's task: the event that it handles. */
  event?: Origin;
  /** For a scheduled task: its schedule, and the time that it is for. */
  tick?: Tick;
  /** The task that delegated it. */
  parent?: string;
  /** The root of its run, if it has a parent. */
  run?: string;
  /** The task that it has handed off to. */
  handedTo?: string;
  state: State;
  priority: Priority;
  /** The attempts charged since it was submitted or last retried, a running one included. */
  attempts: number;
  maxAttempts: number;
  /** 1, and one more for each explicit retry. */
  generation: number;
  submittedAt: Date;
  updatedAt: Date;
  deadline: Date;
  notBefore?: Date;
  holder?: string;
  /** The worker that gave its result, or else that of its latest attempt. */
  worker?: string;
  leaseExpiresAt?: Date;
  fence?: number;
  progress?: unknown;
  payload?: unknown;
  result?: R;
  error?: string;
  history: FailedAttempt[];
  /** Who signed its submission. */
  sender?: Signer;
  /** Who signed its result. */
  signer?: Signer;
  instructions?: string;
  inputs?: Input[];
  verifier?: string;
  callerChecks?: boolean;
  /** A result that does not count yet. The fence of the attempt that gave it names it. */
  proposal?: { fence: number; result: R };
  /** Whether it is a vote in which no answer reached the threshold. */
  noQuorum?: boolean;
  flags?: Flag[];
  /** The distributed trace that it is in, and its W3C context there. */
  traceId?: string;
  traceparent?: string;
  tracestate?: string;
}

/** Says that a task relied on the result of `source`, which has been retracted. */
export interface Flag {
  source: string;
  /** Where that result was first given, if `source` only holds it. */
  origin?: string;
  reason: string;
  by?: string;
  at: Date;
}

export interface Tick {
  schedule: string;
  /** The time that it was scheduled for, however late it fired. */
  at: Date;
}

export interface Origin {
  id: string;
  group: string;
}

export interface FailedAttempt {
  generation: number;
  attempt: number;
  fence: number;
  holder: string;
  startedAt: Date;
  endedAt: Date;
  cause: string;
  reason: string;
}

export interface StepStatus {
  name: string;
  state: "running" | "done" | "unfinished" | "not_done" | "unknown";
  unsafeToRepeat: boolean;
  idempotencyKey: string;
  runs: number;
  fence: number;
  settled: boolean;
  startedAt: Date;
  updatedAt: Date;
  result?: unknown;
  error?: string;
}

/** Where a task's work stands: enough for another owner to carry on. */
export interface Checkpoint {
  phase: string;
  nextAction?: string | undefined;
  outputs?: Record<string, { value: unknown } | { path: string; sha256: string }> | undefined;
}

export interface Holding {
  holder: string;
  fence: number;
  since: Date;
  expiresAt: Date;
}

export interface LeaseStatus {
  name: string;
  /** The highest fence issued. */
  fence: number;
  holders: Holding[];
  waiting: number;
}

export interface Group {
  name: string;
  pattern: string;
  onlyNew: boolean;
  createdAt: Date;
  attempts: number;
  attemptTimeout?: string;
  backoff: [first: string, longest: string];
  taskSubject: string;
}

export interface EventStatus {
  id: string;
  topic: string;
  publishedAt: Date;
  /** Whether every group has handled it. False if no group takes it. */
  acknowledged: boolean;
  groups: { group: string; state: State; attempts: number; task?: string; error?: string }[];
  missing?: string[];
  /** Who signed it. */
  sender?: Signer;
}

export interface LogEntry<T = unknown> {
  version: number;
  author: string;
  at: Date;
  value: T;
}

export interface BarrierStatus {
  name: string;
  state: "open" | "complete" | "expired";
  parties: number;
  openedAt: Date;
  deadline: Date;
  arrivals: { party: string; at: Date; value?: unknown }[];
  missing: string[];
}

export interface Namespace {
  name: string;
  replicas: number;
  partitions: number;
  retention: string;
  maxPayloadBytes: number;
}
