// What the sidecar reports of runs. Times are the broker's.

import type { Signer } from "../trust/types.js";
import type { State } from "../types.js";

/** How one child ended. */
export interface ChildEnd<R = unknown> {
  /** Its place in the spawn, from 0. */
  index: number;
  id: string;
  state: State;
  result?: R;
  error?: string;
}

/** How a task came to be passed on. */
export interface Hop {
  /** The task that handed off, or whose result was rejected. */
  from: string;
  reason: string;
  rejected: boolean;
}

export interface HandoffStatus {
  from: string;
  to: string;
  reason: string;
  /** Where `to` stands. */
  state: State;
  offeredAt: Date;
  claimedAt?: Date;
  finishedAt?: Date;
  /** When one who waited for `from`, or for a task before it, first got the outcome. */
  fetchedAt?: Date;
}

export type Answerer = "person" | "task" | "default";

export type Trouble =
  | "attempts_used"
  | "outcome_unknown"
  | "undo_failed"
  | "loop"
  | "flat_progress"
  | "budget_spent"
  | "expired"
  | "no_quorum"
  | (string & {});

export interface Question {
  /** It is derived from what was asked, so an answer covers exactly that. */
  id: string;
  kind: "question" | "approval" | "escalation";
  /** For an escalation: what went wrong. */
  trouble?: Trouble;
  /** The task that asked, or that the escalation is about. */
  task: string;
  run: string;
  prompt: string;
  /** What is to be approved, or an escalation's evidence. */
  details?: unknown;
  /** The allowed answers. Any is, if there are none. */
  options: unknown[];
  default?: unknown;
  askedAt: Date;
  deadline: Date;
  /** `waiting` while it is open, and `succeeded` once it has an answer. */
  state: State;
  /** The task that has it, until it has reached people. */
  with?: string;
  answer?: unknown;
  answerer?: Answerer;
  answeredBy?: string;
  closedAt?: Date;
  /** Who signed the answer. */
  signer?: Signer;
}

export interface Run {
  /** Its root. */
  id: string;
  budget: Record<string, { spent: number; limit?: number }>;
  /** The highest progress that it has declared. */
  progress?: number;
  /** Its tasks, each followed by those below it. */
  nodes: RunNode[];
  truncated: boolean;
  /** The unfinished tasks whose parents have ended. */
  orphans: string[];
  /** The places where its tasks stand in line. */
  convoys: { on: string; queued: string[]; running: number }[];
}

export interface RunNode {
  id: string;
  parent?: string;
  depth: number;
  edge:
    | "root"
    | "child"
    | "join"
    | "question"
    | "handoff"
    | "undo"
    | "escalation"
    | "check"
    | "ballot"
    | "reveal";
  /** The name of its spawn, question or step, or the reason for its handoff or rejection. */
  name?: string;
  /** For a join: the shared task. */
  shared?: string;
  state: State;
  attempts: number;
  waitsFor?: string;
  error?: string;
  queuedMs: number;
  workingMs: number;
  waitingMs: number;
  /** What it has charged, by unit, not counting the tasks below it. */
  spent: Record<string, number>;
  /** Who signed its submission. */
  sender?: Signer;
  /** Who signed its result. */
  signer?: Signer;
}
