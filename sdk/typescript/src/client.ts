import process from "node:process";
import { Barrier, type BarrierOptions } from "./barrier.js";
import {
  type BulkOptions,
  type BulkReport,
  changeAll,
  type Pause,
  type Resumed,
  selection,
  type TaskFilters,
} from "./control.js";
import { type Duration, millis } from "./duration.js";
import { InvalidInput, NotFound } from "./errors.js";
import { EventHandle, type Published } from "./event.js";
import { authorization, endpoints } from "./http/endpoint.js";
import { follow, list } from "./http/streams.js";
import { Transport } from "./http/transport.js";
import { Lease, type LeaseOptions, Semaphore, type SemaphoreOptions } from "./lease/lease.js";
import { type Rate, RateLimit } from "./lease/rate-limit.js";
import { SharedCall, type SharedCallOptions } from "./lease/shared-call.js";
import type { Abortable, KeyOptions, TimeoutOptions, TraceOptions } from "./options.js";
import { QuestionHandle } from "./run/inbox.js";
import type { Question } from "./run/types.js";
import { Schedule, type ScheduleStatus } from "./schedule.js";
import { SharedLog, type SharedLogOptions } from "./shared-log.js";
import type { Change, Status } from "./status.js";
import { TaskHandle } from "./task/handle.js";
import { type SubmitOptions, type Submitted, submit, submitAndWait } from "./task/submit.js";
import { traceHeaders } from "./tracing.js";
import { type CheckedOptions, resultChecked } from "./trust/checked.js";
import type { Check } from "./trust/review.js";
import type { Agent, Policy, SetAside, Trust } from "./trust/types.js";
import type { Group, LeaseStatus, Namespace, State, Task } from "./types.js";
import { body, query, segment } from "./wire.js";
import type { Handler } from "./worker/attempt.js";
import { type Claim, type ClaimOptions, claim } from "./worker/claim.js";
import { type GroupOptions, source } from "./worker/source.js";
import { Worker, type WorkerOptions } from "./worker/worker.js";

export interface ClientOptions {
  /** `http://…`, `https://…` or `unix:PATH`. Several are tried in turn. Default: `FENCEPOST_URL`. */
  url?: string | readonly string[] | undefined;
  /** Default: `FENCEPOST_TOKEN`. */
  token?: string | undefined;
  /** A PEM file of the authorities to trust for `https`. Default: `FENCEPOST_CA`. */
  ca?: string | undefined;
  /** How long a call keeps trying through an outage. Default: a minute. */
  retryFor?: Duration | undefined;
  /** The same, until a sidecar has first answered. Default: 3 s. */
  connectTimeout?: Duration | undefined;
}

export interface ListOptions extends Abortable {
  state?: State | undefined;
  /** `false` leaves out payloads and results. */
  content?: boolean | undefined;
}

const DEFAULT_URL = "http://127.0.0.1:7411";

type TaskListOptions = ListOptions & TaskFilters & { subject?: string | undefined };

/** The way to a sidecar. It connects when first used, and needs no closing. */
export class Client {
  readonly #transport: Transport;

  constructor(given: ClientOptions | string = {}) {
    const options: ClientOptions = typeof given === "string" ? { url: given } : given;
    // Whatever was ignored here could send tasks to the default sidecar instead of the one meant.
    if (Object.prototype.toString.call(options) !== "[object Object]") {
      throw new InvalidInput(
        "a client takes a URL as a string, or options, as in new Client({ url })",
      );
    }
    const {
      url = process.env.FENCEPOST_URL || DEFAULT_URL,
      token = process.env.FENCEPOST_TOKEN,
      ca = process.env.FENCEPOST_CA,
      retryFor = "1m",
      connectTimeout = "3s",
      ...others
    } = options;
    const [field] = Object.keys(others);
    if (field) throw new InvalidInput(`a client has no option ${JSON.stringify(field)}`, { field });
    this.#transport = new Transport(
      endpoints(url, ca),
      authorization(token),
      millis("retryFor", retryFor),
      millis("connectTimeout", connectTimeout),
    );
  }

  /** Stores a task, or joins the one that has the same content. */
  submit<R = unknown>(
    subject: string,
    payload: unknown,
    options: SubmitOptions = {},
  ): Promise<Submitted<R>> {
    return submit(this.#transport, subject, payload, options);
  }

  /** `submit` and the task's `result`, in one request. */
  submitAndWait<R = unknown>(
    subject: string,
    payload: unknown,
    options: SubmitOptions & TimeoutOptions = {},
  ): Promise<R> {
    return submitAndWait(this.#transport, subject, payload, options);
  }

  /**
   * Submits, and waits for a result that passes `check`. The next attempt is told why not. If `check`
   * throws or the caller dies, the result waits for the same call to be made again. A result that is
   * final already, or that a verifier or a vote decided, can only be refused, as `Rejected`.
   */
  resultChecked<R = unknown>(
    subject: string,
    payload: unknown,
    check: Check<[result: R]>,
    options: CheckedOptions = {},
  ): Promise<R> {
    return resultChecked(this.#transport, subject, payload, check, options);
  }

  task<R = unknown>(id: string): TaskHandle<R> {
    return new TaskHandle(this.#transport, id);
  }

  /** Lists tasks. The subject may have wildcards. */
  tasks(subject: string, options?: ListOptions & TaskFilters): AsyncGenerator<Task, void>;
  tasks(options?: TaskListOptions): AsyncGenerator<Task, void>;
  tasks(first: string | TaskListOptions = {}, more = {}): AsyncGenerator<Task, void> {
    const { signal, ...filter }: TaskListOptions =
      typeof first === "string" ? { ...more, subject: first } : first;
    return list(this.#transport, `/v1/tasks${query(selection(filter))}`, signal);
  }

  /** Retries the matching tasks that have failed or expired, or are in the given `state`. */
  retryTasks(subject: string, options: BulkOptions = {}): Promise<BulkReport> {
    return changeAll(this.#transport, "retry", subject, options);
  }

  /** Cancels the matching tasks that have not ended. */
  cancelTasks(subject: string, options: BulkOptions = {}): Promise<BulkReport> {
    return changeAll(this.#transport, "cancel", subject, options);
  }

  /** Where each subject's tasks stand, and what is stuck. */
  status(): Promise<Status> {
    return this.#transport.call({ method: "GET", path: "/v1/status" });
  }

  /** The tasks' changes of state, from the first read on. Brief states may be skipped. */
  changes(subject = ">", { signal }: Abortable = {}): AsyncGenerator<Change, void> {
    return follow(this.#transport, `/v1/changes${query({ subject })}`, "change", signal);
  }

  /** Stops every worker from starting the subject's tasks. Their deadlines go on. */
  async pause(subject: string, options: { reason?: string | undefined } = {}): Promise<Pause> {
    const text = body({ ...options, subject });
    return this.#transport.call({ method: "POST", path: "/v1/pauses", body: text });
  }

  /** Lifts the pause of exactly this subject or pattern. */
  async resume(subject: string): Promise<Resumed> {
    const text = body({ subject });
    return this.#transport.call({ method: "POST", path: "/v1/pauses/resume", body: text });
  }

  /** Every pause, by its subject. */
  async paused(): Promise<Pause[]> {
    const request = { method: "GET", path: "/v1/pauses" } as const;
    return (await this.#transport.call<{ pauses: Pause[] }>(request)).pauses;
  }

  /** Runs `handler` on the subject's tasks. The subject may have wildcards. */
  async serve<P = unknown>(
    subject: string,
    handler: Handler<P>,
    { onError, ...options }: WorkerOptions = {},
  ): Promise<Worker> {
    return Worker.start(this.#transport, source(subject, options), handler, onError);
  }

  /** Claims one task, if any comes within the wait. Unlike `serve`, it leaves renewal to you. */
  claim<P = unknown>(subject: string, options: ClaimOptions = {}): Promise<Claim<P> | undefined> {
    return claim(this.#transport, subject, options);
  }

  /** The open questions, approvals and escalations that wait for a person. */
  inbox({ signal }: Abortable = {}): AsyncGenerator<Question, void> {
    return list(this.#transport, "/v1/questions", signal);
  }

  /** Every retained question, whoever has it, and closed ones too. */
  questions({ signal }: Abortable = {}): AsyncGenerator<Question, void> {
    return list(this.#transport, "/v1/questions?all=true", signal);
  }

  question(id: string): QuestionHandle {
    return new QuestionHandle(this.#transport, id);
  }

  lease(name: string, options: LeaseOptions = {}): Lease {
    return new Lease(this.#transport, "lease", name, options);
  }

  leases({ signal }: Abortable = {}): AsyncGenerator<LeaseStatus, void> {
    return list(this.#transport, "/v1/leases", signal);
  }

  semaphore(name: string, permits: number, options: SemaphoreOptions = {}): Semaphore {
    const terms = { ...options, permits };
    return new Semaphore(this.#transport, "semaphore", name, terms);
  }

  rateLimit(name: string, rate: Rate): RateLimit {
    return new RateLimit(this.#transport, name, rate);
  }

  sharedCall(name: string, options: SharedCallOptions): SharedCall {
    return new SharedCall(this.#transport, name, options);
  }

  /** Stores an event once, for every group whose pattern matches. */
  async publish(
    topic: string,
    payload: unknown,
    { signal, ...options }: KeyOptions & TraceOptions & Abortable = {},
  ): Promise<Published> {
    const text = body({ ...options, topic, payload });
    const headers = traceHeaders();
    const request = { method: "POST", path: "/v1/events", body: text, headers, signal } as const;
    const { id, duplicate } = await this.#transport.call<Published>(request);
    return Object.assign(this.event(id), { duplicate });
  }

  event(id: string): EventHandle {
    return new EventHandle(this.#transport, id);
  }

  /** Runs `handler` on a group's share of the events. It creates the group if need be. */
  async subscribe<P = unknown>(
    pattern: string,
    group: string,
    handler: Handler<P>,
    options: WorkerOptions & GroupOptions = {},
  ): Promise<Worker> {
    const { onError, onlyNew, attempts, attemptTimeout, backoff, ...working } = options;
    const terms = { name: group, onlyNew, attempts, attemptTimeout, backoff };
    return Worker.start(this.#transport, source(pattern, working, terms), handler, onError);
  }

  /** Creates a group with no subscriber, so that it collects events and publishers can await it. */
  async createGroup(pattern: string, group: string, options: GroupOptions = {}): Promise<Group> {
    const text = body({ ...options, pattern });
    return this.#transport.call({ method: "PUT", path: groupPath(group), body: text });
  }

  async removeGroup(group: string): Promise<void> {
    await this.#transport.remove({ method: "DELETE", path: groupPath(group) }, NotFound);
  }

  groups({ signal }: Abortable = {}): AsyncGenerator<Group, void> {
    return list(this.#transport, "/v1/groups", signal);
  }

  /** Lists a group's tasks. Those in the state `failed` are its dead letters. */
  groupTasks(group: string, { signal, ...filter }: ListOptions = {}): AsyncGenerator<Task, void> {
    return list(this.#transport, `${groupPath(group)}/tasks${query(filter)}`, signal);
  }

  sharedLog<T = unknown>(name: string, options: SharedLogOptions = {}): SharedLog<T> {
    return new SharedLog(this.#transport, name, options);
  }

  /** A schedule, which submits a task at each tick of a cron expression. */
  schedule<P = unknown>(name: string): Schedule<P> {
    return new Schedule(this.#transport, name);
  }

  /** Every schedule, by name. */
  schedules({ signal }: Abortable = {}): AsyncGenerator<ScheduleStatus, void> {
    return list(this.#transport, "/v1/schedules", signal);
  }

  barrier(name: string, options: BarrierOptions = {}): Barrier {
    return new Barrier(this.#transport, name, options);
  }

  /** The namespace that the sidecar serves. */
  namespace(): Promise<Namespace> {
    return this.#transport.call({ method: "GET", path: "/v1/namespace" });
  }

  /** Whom the namespace trusts, and who the sidecar signs as. */
  trust(): Promise<Trust> {
    return this.#transport.call({ method: "GET", path: "/v1/trust" });
  }

  /** Every registered agent, by name. */
  async agents(): Promise<Agent[]> {
    const request = { method: "GET", path: "/v1/agents" } as const;
    return (await this.#transport.call<{ agents: Agent[] }>(request)).agents;
  }

  /** Every policy, by its pattern. */
  async policies(): Promise<Policy[]> {
    const request = { method: "GET", path: "/v1/policies" } as const;
    return (await this.#transport.call<{ policies: Policy[] }>(request)).policies;
  }

  /** The unsigned, forged and unauthorised records that readers have met. */
  async setAside(options: { limit?: number | undefined } = {}): Promise<SetAside[]> {
    const request = { method: "GET", path: `/v1/set-aside${query(options)}` } as const;
    return (await this.#transport.call<{ records: SetAside[] }>(request)).records;
  }
}

function groupPath(group: string): string {
  return `/v1/groups/${segment("a group's name", group)}`;
}
