import { follow, list } from "../http/streams.js";
import type { Request, Transport } from "../http/transport.js";
import { poll } from "../http/waits.js";
import type { Abortable, TimeoutOptions } from "../options.js";
import type { HandoffStatus, Run } from "../run/types.js";
import type { Explanation } from "../status.js";
import type { NewInput } from "../trust/inputs.js";
import type { Retraction, RunLog, Trace } from "../trust/record.js";
import type { Votes } from "../trust/types.js";
import type { Checkpoint, StepStatus, Task } from "../types.js";
import { body, segment } from "../wire.js";
import { readCheckpoint, writeCheckpoint } from "./checkpoint.js";
import { FencedTask } from "./fenced.js";
import { isFinal, resultOf } from "./outcome.js";

/** What happened to a step whose outcome is unknown. Runs count from 1. */
export type Settlement = { result: unknown } | { notDoneRun: number };

/** The sidecar reads every task of a run before it answers. */
const RUN_SLOW_MS = 200_000;

/** A task, by its id. It works in any process. */
export class TaskHandle<R = unknown> {
  readonly #transport: Transport;
  readonly #path: string;
  readonly id: string;

  /** @internal */
  constructor(transport: Transport, id: string) {
    this.#transport = transport;
    this.#path = `/v1/tasks/${segment("a task's id", id)}`;
    this.id = id;
  }

  /** The task as it stands. */
  status(): Promise<Task<R>> {
    return this.#transport.call({ method: "GET", path: this.#path });
  }

  /** What it waits for, what happens next and what to do, in sentences. */
  explain(): Promise<Explanation> {
    return this.#transport.call({ method: "GET", path: `${this.#path}/explain` });
  }

  /** The task once it has ended, however it ended, or as it stands at the timeout. */
  async wait(options: TimeoutOptions = {}): Promise<Task<R>> {
    const request = () => ({ method: "GET", path: this.#path }) as const;
    return poll<Task<R>>(this.#transport, options, request, isFinal);
  }

  /** Its result, or a `TaskError`, `NoQuorum`, `Retracted` or `Timeout` error. */
  async result(options?: TimeoutOptions): Promise<R> {
    return resultOf(await this.wait(options));
  }

  /** The task, without its payload, now and at each change until it has ended. */
  follow({ signal }: Abortable = {}): AsyncGenerator<Task<R>, void> {
    return follow<Task<R>>(this.#transport, `${this.#path}/events`, "task", signal, isFinal);
  }

  /** Ends it, and stops its handler. */
  cancel(): Promise<Task<R>> {
    return this.#change("cancel", (task) => task.state === "cancelled");
  }

  /** Queues a failed, cancelled or expired task again. */
  async retry(): Promise<Task<R>> {
    const { generation } = await this.status();
    return this.#change("retry", (task) => task.generation > generation);
  }

  steps({ signal }: Abortable = {}): AsyncGenerator<StepStatus, void> {
    return list(this.#transport, `${this.#path}/steps`, signal);
  }

  /** Says what became of a step whose outcome is unknown, and retries the task if it has failed. */
  async settleStep(name: string, settlement: Settlement): Promise<Task<R>> {
    const path = `${this.#path}/steps/${segment("a step's name", name)}/settle`;
    return this.#transport.call({ method: "POST", path, body: body(settlement) });
  }

  checkpoint(): Promise<Checkpoint | undefined> {
    return readCheckpoint(this.#transport, { path: this.#path });
  }

  /** Replaces the checkpoint while no worker holds the task. */
  saveCheckpoint(checkpoint: Checkpoint): Promise<void> {
    return writeCheckpoint(this.#transport, { path: this.#path }, checkpoint);
  }

  /** The whole run that it is part of. */
  run(): Promise<Run> {
    return this.#transport.call(this.#walk("run"));
  }

  /** The chain of handoffs that it is part of, from the first. */
  async handoffs(): Promise<HandoffStatus[]> {
    const request = { method: "GET", path: `${this.#path}/handoffs` } as const;
    return (await this.#transport.call<{ handoffs: HandoffStatus[] }>(request)).handoffs;
  }

  /** Its result, as an input for another task. It must have succeeded by then. */
  asInput(name: string): NewInput {
    return { name, task: this.id };
  }

  /** Like `wait`, but also returns as soon as it has a `proposal` for its caller to check. */
  async waitForProposal(options: TimeoutOptions = {}): Promise<Task<R>> {
    const request = () => ({ method: "GET", path: `${this.#path}?until=proposal` }) as const;
    const over = (task: Task<R>) => isFinal(task) || Boolean(task.callerChecks && task.proposal);
    return poll(this.#transport, options, request, over);
  }

  /** Lets the result that was proposed under `fence` count. Safe to repeat. */
  accept(fence: number): Promise<Task<R>> {
    return this.#post("proposal/accept", { fence });
  }

  /** Fails the attempt that proposed a result under `fence`, and tells the next one why. */
  reject(fence: number, reason: string): Promise<Task<R>> {
    return this.#post("proposal/reject", { fence, reason });
  }

  /** The ballots of a task that was put to a vote. */
  votes(): Promise<Votes<R>> {
    return this.#transport.call({ method: "GET", path: `${this.#path}/votes` });
  }

  /** Who said what in the whole run that it is part of. */
  log(): Promise<RunLog> {
    return this.#transport.call(this.#walk("log"));
  }

  /** That log as a hash-chained file, signed by the sidecar, for `fencepost log verify`. */
  exportLog(): Promise<string> {
    return this.#transport.text(this.#walk("log/export"));
  }

  /** What it relied on, and everything that has relied on its result. */
  trace(): Promise<Trace> {
    return this.#transport.call(this.#walk("trace"));
  }

  /** Withdraws its result, flags what relied on it, and tells the owners. Safe to repeat. */
  async retract(reason: string): Promise<Retraction> {
    return this.#transport.call({
      ...this.#walk("retract"),
      method: "POST",
      body: body({ reason }),
    });
  }

  /** Acts for the attempt that has this fence. */
  under(fence: number): FencedTask {
    return new FencedTask(this.#transport, this.id, fence);
  }

  #walk(route: string): Request {
    return { method: "GET", path: `${this.#path}/${route}`, slowMs: RUN_SLOW_MS };
  }

  async #post<T>(verb: string, fields: object): Promise<T> {
    return this.#transport.call({
      method: "POST",
      path: `${this.#path}/${verb}`,
      body: body(fields),
    });
  }

  #change(verb: string, landed: (task: Task<R>) => boolean): Promise<Task<R>> {
    const inDoubt = async (): Promise<Task<R> | undefined> => {
      const task = await this.status();
      return landed(task) ? task : undefined;
    };
    const path = `${this.#path}/${verb}`;
    return this.#transport.call({ method: "POST", path, body: "{}", inDoubt });
  }
}
