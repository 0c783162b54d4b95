// What is queued, running and stuck in a namespace, and why.

import type { State } from "./types.js";

/** Where the retained tasks of one subject stand. Rates are those of the last minute. */
export interface SubjectStatus {
  subject: string;
  /** Queued, and free to run now. */
  backlog: number;
  /** Queued, but in a delay or a backoff. */
  delayed: number;
  oldestWaitSeconds?: number;
  running: number;
  /** Those of the running whose lease has run out, and that nobody has taken over. */
  stalled: number;
  waiting: number;
  succeeded: number;
  failed: number;
  cancelled: number;
  expired: number;
  submittedPerSecond: number;
  finishedPerSecond: number;
  failedPerSecond: number;
  workers: number;
  paused: boolean;
}

/** A worker that has been heard from in the last 15 seconds. */
export interface LiveWorker {
  subject: string;
  name: string;
  /** Absent for one that claims tasks one by one. */
  slots?: number;
}

/** Something that is stuck, and what to do about it. */
export interface Alarm {
  kind: string;
  subject: string;
  message: string;
  advice: string;
}

/** A namespace at one moment, as far as the token may read it. */
export interface Status {
  at: Date;
  subjects: SubjectStatus[];
  workers: LiveWorker[];
  alarms: Alarm[];
  /** Whether there were too many subjects or unfinished tasks to count them all. */
  truncated: boolean;
}

/** What a task is doing, or why it is not. The sentences are for people, and may change. */
export interface Explanation {
  id: string;
  state: State;
  attempts: number;
  maxAttempts: number;
  /** The worker that holds it. */
  holder?: string;
  fence?: number;
  now: string;
  next: string;
  advice?: string;
  /** An unfinished task that it waits for, directly or through others. */
  blockedBy?: Explanation;
}

/** A task has come to a state. */
export interface Change {
  id: string;
  state: State;
  generation: number;
  at: Date;
}
