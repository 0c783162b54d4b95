import { randomUUID } from "node:crypto";
import type { Duration } from "../duration.js";
import type { Request, Transport } from "../http/transport.js";
import { awaitTurn } from "../http/waits.js";
import { describe, isBadContent } from "../problem.js";
import { type OwnChild, spellChild } from "../run/child.js";
import { Parking } from "../run/parking.js";
import { body, segment } from "../wire.js";
import type { Route } from "./checkpoint.js";
import { badContent } from "./verdict.js";

export interface StepOptions {
  /** What the effect depends on. Other input in a later attempt fails the task. */
  input?: unknown;
  /** For a service that takes no idempotency key: in doubt, the task fails instead of repeating. */
  unsafeToRepeat?: boolean | undefined;
  /** How long to wait for a call of this step in another process. Default: a minute. */
  wait?: Duration | undefined;
  /** A task that undoes the step if this one fails, is cancelled or expires. It gets an `Undo`. */
  undo?: Omit<OwnChild, "delay" | "onExpiry" | "again"> | undefined;
}

/** What a step's effect is given. */
export interface Effect {
  /** For the outside service: the same in every attempt, and different for every other step. */
  readonly idempotencyKey: string;
  /** Vouches that the error about to be thrown changed nothing, so the step may run again. */
  notDone(): void;
}

interface Begun<T> {
  idempotencyKey: string;
  recorded: boolean;
  result: T;
}

/** @internal Runs the effect between the step's two writes, or replays it. */
export async function runStep<T>(
  transport: Transport,
  route: Route,
  fence: number,
  name: string,
  effect: (effect: Effect) => T | PromiseLike<T>,
  { wait = "1m", undo, ...rest }: StepOptions,
): Promise<T> {
  const [step, callId] = [`${route.path}/steps/${segment("a step's name", name)}`, randomUUID()];
  const post = <A>(verb: string, fields: object, waiting?: Partial<Request>): Promise<A> => {
    const [path, text] = [`${step}/${verb}`, body({ ...fields, fence, callId })];
    return transport.call({ ...waiting, ...route, method: "POST", path, body: text });
  };
  const options = { ...rest, undo: undo && spellChild("undo", undo) };
  const begun = await awaitTurn({ wait }, (waiting) => post<Begun<T>>("begin", options, waiting));
  if (begun.recorded) return begun.result;

  let [notDone, result]: [boolean, T?] = [false];
  const vouch = (): void => {
    notDone = true;
  };
  try {
    const given = { idempotencyKey: begun.idempotencyKey, notDone: vouch };
    result = await Parking.whole("a step's effect", () => effect(given));
  } catch (error) {
    await post("fail", { error: describe(error), notDone });
    throw error;
  }
  try {
    // The first run reads the record too, so that it sees what a replay would.
    return (await post<{ result: T }>("complete", { result })).result;
  } catch (error) {
    if (!isBadContent(error)) throw error;
    const failure = badContent("step result", error);
    await post("fail", { error: failure.message });
    throw failure;
  }
}
