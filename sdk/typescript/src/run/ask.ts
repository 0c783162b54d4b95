// A task's side of questions.

import type { Duration } from "../duration.js";
import { encode } from "../json/encode.js";
import type { Signer } from "../trust/types.js";
import { Json, segment } from "../wire.js";
import type { Caller } from "./caller.js";
import type { Answerer } from "./types.js";

export interface AskOptions<T = unknown> {
  /** What the one who answers should see. */
  details?: unknown;
  /** Allows only these answers. */
  options?: readonly T[] | undefined;
  /** The answer at the deadline. With none, the wait then throws `ChildFailed`. */
  default?: T | undefined;
  /** It is cut to the task's own. Default: nine tenths of the time that the task has left. */
  deadline?: Duration | undefined;
  /** `person`, or an ancestor's id. Default: the parent, or if there is none, a person. */
  to?: "person" | (string & {}) | undefined;
  /** Asks a person to allow exactly `details`. The answer is `true`, or `false` by default. */
  approval?: boolean | undefined;
}

export interface Answer<T = unknown> {
  value: T;
  answerer: Answerer;
  /** The person's name, or the task's id. */
  by?: string;
  /** Who signed it. */
  signer?: Signer;
}

/** A question that has been asked. Several can be open at once. */
export interface Pending<T = unknown> {
  /** The question's id, by which a person answers it. */
  readonly id: string;
  /** Parks the task until there is an answer. Throws `ChildFailed` if it closes with none. */
  answer(): Promise<Answer<T>>;
}

type Reply<T> = Omit<Answer<T>, "value"> & { id: string; answer: T };

/** @internal */
export async function ask<T>(
  caller: Caller,
  name: string,
  prompt: string,
  asking: AskOptions<T>,
): Promise<Pending<T>> {
  const path = `questions/${segment("a question's name", name)}`;
  // Encoded now: a later change to these objects would make the wait ask another question.
  const frozen = (field: "details" | "options" | "default"): Json | undefined =>
    asking[field] === undefined ? undefined : new Json(encode(field, asking[field]));
  const content = {
    details: frozen("details"),
    options: frozen("options"),
    default: frozen("default"),
  };
  const fields = { ...asking, ...content, prompt };
  const answer = async (): Promise<Answer<T>> => {
    const reply = await caller.post<Reply<T>>(path, { ...fields, await: true });
    const { answer: value, answerer, by, signer } = reply;
    return { value, answerer, ...(by && { by }), ...(signer && { signer }) };
  };
  return { id: (await caller.post<{ id: string }>(path, fields)).id, answer };
}
