// Options that several calls share.

import type { Duration } from "./duration.js";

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
  /** Tasks with the same key run at most `concurrencyLimit` at once, by default one. */
  concurrencyKey?: string | undefined;
  concurrencyLimit?: number | undefined;
  /** Asks a person once its attempts are used up. */
  escalate?: boolean | undefined;
}
