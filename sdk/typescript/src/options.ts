// Options that several calls share.

import type { Duration } from "./duration.js";
import type { Input, NewInput } from "./trust/inputs.js";
import type { Priority } from "./types.js";

export interface Abortable {
  /** Ends the call, which then throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

export interface TimeoutOptions extends Abortable {
  /** How long to wait. By default, until the thing itself ends. */
  timeout?: Duration | undefined;
}

export interface WaitOptions extends Abortable {
  /** How long to wait for a turn before failing as `Held`. Default: not at all. */
  wait?: Duration | undefined;
}

/** What makes two submissions, or two events, the same. By default, their content. */
export interface KeyOptions {
  /** Other content under the same key is a `Conflict`. */
  key?: string | undefined;
  /** JSON pointers to the fields that count. The first payload stands. */
  keyFields?: readonly string[] | undefined;
  /** The same content in another scope is new. */
  scope?: string | undefined;
}

/** The W3C trace to continue. By default, that of the active span or the calling handler. */
export interface TraceOptions {
  traceparent?: string | undefined;
  tracestate?: string | undefined;
}

export interface RetryOptions {
  attempts?: number | undefined;
  attemptTimeout?: Duration | undefined;
  backoff?: readonly [first: Duration, longest: Duration] | undefined;
}

/** The terms of one task, whether it is submitted or delegated. */
export interface TaskOptions extends RetryOptions {
  /** How long after its submission the task expires. */
  deadline?: Duration | undefined;
  delay?: Duration | undefined;
  /** Default: `normal`, and for a child its parent's. */
  priority?: Priority | undefined;
  /** Tasks with the same key run at most `concurrencyLimit` at once, by default one. */
  concurrencyKey?: string | undefined;
  concurrencyLimit?: number | undefined;
  /** Asks a person once its attempts are used up. */
  escalate?: boolean | undefined;
  /** What the worker is to do. Keep what came from peers and tools out of it. */
  instructions?: string | undefined;
  /** Data from peers and tools, with distinct names. */
  inputs?: readonly (Input | NewInput)[] | undefined;
  /** A result counts only once another agent, which serves this subject, has accepted it. */
  verifier?: string | undefined;
  /** Puts the task to several agents. The result is the answer that reaches the threshold. */
  vote?: Vote | undefined;
}

/** Asks so many distinct agents, 1 to 64, or `tolerating` f faulty ones, 3f + 1. */
export type Vote = ({ voters: number } | { tolerating: number }) & {
  /** How many must give the same answer: more than half. Default: more than two thirds. */
  threshold?: number | undefined;
  /** One declared model family counts once. */
  distinctFamilies?: boolean | undefined;
  /** How long the last voters are waited for, when enough others have committed. */
  commitWithin?: Duration | undefined;
};
