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
