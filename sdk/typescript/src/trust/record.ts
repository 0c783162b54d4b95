// What the sidecar reports of who said what, and who relied on it.

import type { State } from "../types.js";

/** Something that was said. It has no `value` if its size is over 4 KiB. */
export interface LoggedContent {
  size: number;
  sha256: string;
  value?: unknown;
}

export interface LoggedInput {
  name: string;
  content: LoggedContent;
  source?: string;
  tool?: string;
  worker?: string;
  agent?: string;
  verified: boolean;
  checked: boolean;
}

/** One thing that happened in a run. Its `kind` says which other fields it has. */
export interface RunLogEntry {
  at: Date;
  task: string;
  kind: string;
  agent?: string;
  key?: string;
  worker?: string;
  parent?: string;
  from?: string;
  attempt?: number;
  state?: State;
  voter?: string;
  reason?: string;
  content?: LoggedContent;
  instructions?: LoggedContent;
  inputs?: LoggedInput[];
}

/** Who said what in a run, in order. */
export interface RunLog {
  run: string;
  signed: boolean;
  entries: RunLogEntry[];
  truncated: boolean;
}

/** A task in a trace. It is reached from the task `via`, `depth` steps from the start. */
export interface Reliance {
  task: string;
  how: string;
  via: string;
  depth: number;
  input?: string;
  tool?: string;
  agent?: string;
  worker?: string;
  state?: State;
  retracted: boolean;
  flagged: boolean;
}

/** What a task relied on, and what has relied on it. */
export interface Trace {
  id: string;
  sources: Reliance[];
  dependents: Reliance[];
  truncated: boolean;
}

/** The event that tells a task's owner of a retraction. */
export interface RetractionNotice {
  task: string;
  agent?: string;
  topic: string;
  /** Why it could not be published, if it is `untold`. */
  error?: string;
}

export interface Retraction {
  id: string;
  reason: string;
  by?: string;
  at: Date;
  /** The tasks that relied on it. */
  flagged: string[];
  told: RetractionNotice[];
  untold: (RetractionNotice & { error: string })[];
  truncated: boolean;
}
