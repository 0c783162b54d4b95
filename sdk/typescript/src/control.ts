// Pauses, and changes to many tasks.

import { type Duration, spell } from "./duration.js";
import { items } from "./http/streams.js";
import type { Transport } from "./http/transport.js";
import type { Abortable } from "./options.js";
import type { State } from "./types.js";
import { body } from "./wire.js";

const LISTED_MOST = 100;

export interface TaskFilters {
  state?: State | undefined;
  /** Counted from the first submission, as `newerThan` is. */
  olderThan?: Duration | undefined;
  newerThan?: Duration | undefined;
  /** Text in the task's error, or in that of its last failed attempt. */
  error?: string | undefined;
}

export interface BulkOptions extends TaskFilters, Abortable {
  /** Only reports what would be done. */
  dryRun?: boolean | undefined;
}

/** A subject or pattern whose tasks no worker starts. */
export interface Pause {
  subject: string;
  reason?: string;
  since: Date;
  /** The agent that paused it. */
  by?: string;
}

export interface Resumed {
  subject: string;
  /** Whether exactly that was paused until now. */
  resumed: boolean;
  /** The other pauses that still hold some or all of it. */
  stillPaused: Pause[];
}

/** What a bulk change did with one task. */
export interface Handled {
  id: string;
  /** The state that it was found in. */
  was: State;
  done: boolean;
  /** Why it was left as it is, or would be. */
  refused?: string;
}

export interface BulkReport {
  matched: number;
  done: number;
  refused: number;
  /** The first 100 that were not refused. */
  tasks: Handled[];
  /** The first 100 that were. */
  refusals: Handled[];
}

/** The filters as the sidecar spells them. */
export function selection({ olderThan, newerThan, ...others }: TaskFilters): object {
  const age = (name: string, span?: Duration) => (span == null ? undefined : spell(name, span));
  return {
    ...others,
    older_than: age("olderThan", olderThan),
    newer_than: age("newerThan", newerThan),
  };
}

export async function changeAll(
  transport: Transport,
  change: "retry" | "cancel",
  subject: string,
  { signal, ...options }: BulkOptions,
): Promise<BulkReport> {
  const text = body({ ...selection(options), subject });
  const request = { method: "POST", path: `/v1/bulk/${change}`, body: text, signal } as const;
  const report: BulkReport = { matched: 0, done: 0, refused: 0, tasks: [], refusals: [] };
  for await (const task of items<Handled>(transport, request)) {
    report.matched++;
    if (task.done) report.done++;
    if (task.refused !== undefined) report.refused++;
    const listed = task.refused === undefined ? report.tasks : report.refusals;
    if (listed.length < LISTED_MOST) listed.push(task);
  }
  return report;
}
