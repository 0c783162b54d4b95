import { ChildFailed, InvalidInput } from "../errors.js";
import { type Check, objector } from "../trust/review.js";
import { Json, segment } from "../wire.js";
import type { Caller } from "./caller.js";
import { type Child, spellChild } from "./child.js";
import type { ChildEnd, Question } from "./types.js";

/** Every child's success, every child's end however it comes, or so many successes. */
export type Need = "all" | "ended" | number;

/** A join that is met, or a question from below. */
export type Joined<R = unknown> =
  | { children: ChildEnd<R>[]; question?: undefined }
  | { question: Question; children?: undefined };

/** The sidecar writes or reads each child before it answers, so it gets this much longer for each. */
const MS_PER_CHILD = 10;

/**
 * The children of one spawn. Each way of waiting for them parks the task until it can answer, and
 * answers the same in every later attempt.
 */
export class Children<R = unknown> {
  /** The name that they were spawned under. */
  readonly name: string;
  /** Their ids, in order. */
  readonly ids: readonly string[];
  readonly #caller: Caller;

  /** @internal */
  constructor(caller: Caller, { name, ids }: Spawned) {
    this.name = name;
    this.ids = ids;
    this.#caller = caller;
  }

  /** Every result, in order, less those skipped. Throws `ChildFailed` once one has not succeeded. */
  all(): Promise<R[]> {
    return this.#results("all");
  }

  /**
   * Like `all`, but each result must pass `check`. A child whose result fails is done again, and told
   * why. After as many rejections as it has attempts, this throws `Rejected`. Every result is checked
   * again each time the task resumes.
   */
  async allChecked(check: Check<[index: number, result: R]>): Promise<R[]> {
    const objection = objector(check);
    for (;;) {
      const [ends, failed] = [await this.standing(), new Map<string, string>()];
      for (const { index, id, result } of ends) {
        const reason = await objection(index, result as R);
        if (reason !== undefined) failed.set(id, reason);
      }
      if (failed.size === 0) return ends.map(({ result }) => result as R);
      for (const [child, reason] of failed) await this.sendBack(child, reason);
    }
  }

  /** Every child's success, in order, with each that was sent back replaced by its latest redo. */
  async standing(): Promise<ChildEnd<R>[]> {
    return (await this.#post<{ children: ChildEnd<R>[] }>("standing", {})).children;
  }

  /** Has a result that `standing` gave done again. The first reason given for it stands. */
  async sendBack(child: string, reason: string): Promise<void> {
    await this.#post("send-back", { child, reason });
  }

  /** The first result. The other children go on, unless you `cancel` them. */
  async any(): Promise<R> {
    const results = await this.#results(1);
    if (results.length > 0) return results[0] as R;
    throw new ChildFailed(`every child of ${JSON.stringify(this.name)} was skipped`);
  }

  /** The first `count` results. There are fewer only if the rest were skipped. */
  some(count: number): Promise<R[]> {
    // Left out, it would mean all.
    return this.#results(count ?? Number.NaN);
  }

  /** The successes that meet the need, or with `ended` every child. Questions are passed up. */
  async join(need: Need = "all"): Promise<ChildEnd<R>[]> {
    return (await this.#post<{ children: ChildEnd<R>[] }>("join", { need })).children;
  }

  /** Like `join`, but a question from below comes too, until it is answered or passed up. */
  async next(need: Need = "all"): Promise<Joined<R>> {
    return this.#post("join", { need, questions: true });
  }

  /** Cancels those that have not ended, and all that any of them has left running. */
  async cancel(): Promise<void> {
    await this.#post("cancel", {});
  }

  async #results(need: Need): Promise<R[]> {
    return (await this.join(need)).map(({ result }) => result as R);
  }

  #post<T>(verb: string, fields: object): Promise<T> {
    const path = `${spawnPath(this.name)}/${verb}`;
    return this.#caller.post(path, fields, this.ids.length * MS_PER_CHILD);
  }
}

/** @internal */
export interface Spawned {
  name: string;
  ids: string[];
}

/** @internal */
export async function spawn<R>(
  caller: Caller,
  name: string,
  children: Iterable<Child>,
): Promise<Children<R>> {
  if (typeof children?.[Symbol.iterator] !== "function") {
    throw new InvalidInput("children must be an array or other iterable", { field: "children" });
  }
  const texts = Array.from(children, (child, at) => spellChild(`children[${at}]`, child).text);
  const fields = { children: new Json(`[${texts.join(",")}]`) };
  const slowMs = texts.length * MS_PER_CHILD;
  return new Children(caller, await caller.post<Spawned>(spawnPath(name), fields, slowMs));
}

function spawnPath(name: string): string {
  return `children/${segment("a spawn's name", name)}`;
}
