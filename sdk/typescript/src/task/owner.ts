import type { Duration } from "../duration.js";
import { InvalidInput } from "../errors.js";
import type { Transport } from "../http/transport.js";
import { type AskOptions, ask, type Pending } from "../run/ask.js";
import { Caller } from "../run/caller.js";
import type { Child } from "../run/child.js";
import { Children, type Spawned, spawn } from "../run/children.js";
import type { Parking } from "../run/parking.js";
import { Turns } from "../turns.js";
import type { Checkpoint } from "../types.js";
import { segment } from "../wire.js";
import { type Route, readCheckpoint, writeCheckpoint } from "./checkpoint.js";
import { type Effect, runStep, type StepOptions } from "./step.js";

/**
 * What is done under an attempt's fence. In a handler, a call that must wait parks the task and
 * never settles. Anywhere else it throws `MustWait`.
 */
export class Owner {
  /** The task's id. It is the same in every attempt. */
  readonly id: string;
  /** Above that of every earlier attempt on this task. */
  readonly fence: number;
  readonly #caller: Caller;
  #steps: Turns<string> | undefined;

  /** @internal */
  constructor(
    transport: Transport,
    id: string,
    fence: number,
    sending?: Omit<Route, "path">,
    parking?: Parking,
  ) {
    this.id = id;
    this.fence = fence;
    const route = { ...sending, path: `/v1/tasks/${encodeURIComponent(id)}` };
    this.#caller = new Caller(transport, route, fence, parking);
  }

  /** @internal */
  protected get caller(): Caller {
    return this.#caller;
  }

  /**
   * Returns the recorded result, or else runs `effect` and records what it returns. Of concurrent
   * calls with one name, one runs the effect and the others wait for it.
   */
  async step<T>(
    name: string,
    effect: (effect: Effect) => T | PromiseLike<T>,
    options: StepOptions = {},
  ): Promise<T> {
    if (typeof effect !== "function") throw new InvalidInput("a step's effect must be a function");
    this.#steps ??= new Turns();
    const [steps, { transport, route }] = [this.#steps, this.#caller];
    const run = (): Promise<T> => runStep(transport, route, this.fence, name, effect, options);
    return this.#caller.track(() =>
      steps.take(name, "the step", route.patienceMs ?? Infinity, run),
    );
  }

  checkpoint(): Promise<Checkpoint | undefined> {
    return readCheckpoint(this.#caller.transport, this.#caller.route);
  }

  /** Replaces the task's checkpoint, whole. */
  saveCheckpoint(checkpoint: Checkpoint): Promise<void> {
    const { transport, route } = this.#caller;
    return this.#caller.track(() => writeCheckpoint(transport, route, checkpoint, this.fence));
  }

  /**
   * Starts up to 20,000 children, and does not wait for them. Every later call with this name finds
   * the same ones. A child that would close a cycle is refused as `Loop`.
   */
  spawn<R = unknown>(name: string, children: Iterable<Child>): Promise<Children<R>> {
    return spawn(this.#caller, name, children);
  }

  /** Spawns one child, and waits for its result. */
  async call<R = unknown>(name: string, child: Child): Promise<R> {
    return (await this.spawn<R>(name, [child])).any();
  }

  /** Has a child's task done again. The same result or reason twice in a chain is a `Loop`. */
  async rejectChild<R = unknown>(child: string, reason: string): Promise<Children<R>> {
    const spawned = await this.#caller.post<Spawned>("reject-child", { child, reason });
    return new Children(this.#caller, spawned);
  }

  /** Waits until `duration` after the first call with this name. */
  async sleep(name: string, duration: Duration): Promise<void> {
    await this.#caller.post(`sleeps/${segment("a sleep's name", name)}`, { duration });
  }

  /** Asks upwards, and does not wait. The same name and content is the same question. */
  ask<T = unknown>(name: string, prompt: string, options: AskOptions<T> = {}): Promise<Pending<T>> {
    return ask(this.#caller, name, prompt, options);
  }

  /** Waits for a person to allow exactly `action`. At the deadline the answer is `false`. */
  async approve(
    name: string,
    prompt: string,
    action: unknown,
    options: Pick<AskOptions<boolean>, "deadline" | "default"> = {},
  ): Promise<boolean> {
    const pending = await this.ask(name, prompt, { ...options, approval: true, details: action });
    return (await pending.answer()).value;
  }

  /** Answers a question that `next` has brought, by its id. */
  answer(question: string, answer: unknown): Promise<void> {
    return this.#caller.dispose("answer", { question, answer });
  }

  /** Passes such a question to this task's parent, or if it has none, to a person. */
  passUp(question: string): Promise<void> {
    return this.#caller.dispose("pass-up", { question });
  }

  /**
   * Takes `amount` of a unit from the run's budget, once for each name. With no room, the run is
   * stopped and this throws `BudgetSpent`, or the task waits for a person to raise the limit.
   */
  async charge(name: string, unit: string, amount: number | bigint): Promise<void> {
    await this.#caller.post(chargePath(name), { unit, amount });
  }

  /** Gives back the unused part of the charge with this name, once. */
  async refund(name: string, amount: number | bigint): Promise<void> {
    await this.#caller.post(`${chargePath(name)}/refund`, { amount });
  }

  /** Declares how far the whole run has come, as a whole number that rises. */
  async advance(progress: number): Promise<void> {
    await this.#caller.post("advance", { progress });
  }
}

function chargePath(name: string): string {
  return `charges/${segment("a charge's name", name)}`;
}
