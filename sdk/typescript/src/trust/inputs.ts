// Inputs: what a task is given from peers and tools, each with where it came from.

import { InvalidInput } from "../errors.js";
import { body, Json } from "../wire.js";
import type { Signer } from "./types.js";

/**
 * An input that a task has. Give it to another, as it is or as `{ ...input, name }`, and it keeps
 * its sender and its source. Changing another field changes nothing that is passed on.
 */
export interface Input<T = unknown> {
  readonly name: string;
  readonly content: T;
  /** The task whose result it is, or that a tool's output was first given to. */
  readonly source?: string;
  readonly tool?: string;
  /** The name that its source's worker gave itself. */
  readonly worker?: string;
  /** The agent that gave the result, or brought in the tool's output. Only if it is `verified`. */
  readonly sender?: Signer;
  /** Whether a registered agent signed it as it is. That does not make it true. */
  readonly verified: boolean;
  /** Whether a verifier or a caller accepted it. */
  readonly checked: boolean;
  /** The task that has it, and its name there. The sidecar finds its signatures by these. */
  readonly heldAs: { readonly task: string; readonly input: string };
}

/** The result of a task that has succeeded, or what a tool returned. */
export type NewInput =
  | { name: string; task: string }
  | { name: string; tool: string; content: unknown };

/** @internal */
export function spellInputs(inputs: Iterable<Input | NewInput>): Json {
  const refuse = (): never => {
    const kinds = "{ name, task }, { name, tool, content } or an input of a task";
    throw new InvalidInput(`inputs must be an array, each ${kinds}`, { field: "inputs" });
  };
  if (typeof inputs?.[Symbol.iterator] !== "function") refuse();
  const texts = Array.from(inputs, (input) => {
    if (typeof input !== "object" || input === null) refuse();
    return body("heldAs" in input ? { ...input.heldAs, name: input.name } : input);
  });
  return new Json(`[${texts.join(",")}]`);
}
