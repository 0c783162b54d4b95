import { InvalidInput } from "../errors.js";
import type { TaskOptions } from "../options.js";
import { body, Json } from "../wire.js";
import { spellInputs } from "./inputs.js";

/** @internal The body of a submission or a child. */
export function spellTask({ inputs, vote, ...others }: TaskOptions): string {
  if (vote != null && typeof vote !== "object") {
    throw new InvalidInput("vote must be { voters } or { tolerating }", { field: "vote" });
  }
  return body({
    ...others,
    inputs: inputs == null ? undefined : spellInputs(inputs),
    vote: vote && new Json(body(vote)),
  });
}
