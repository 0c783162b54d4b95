import { Buffer } from "node:buffer";
import { type Duration, millis } from "../duration.js";
import { Held, InvalidInput, Stale } from "../errors.js";

/** From `lease.fence` or `attempt.fence`: 0 to 2^63 − 1. */
export type Fence = number | bigint;

/** A guarded resource has seen a newer owner. Stop: this fence will never pass again. */
export class StaleFence extends Stale {
  constructor(
    readonly resource: string,
    readonly fence: Fence,
    /** The highest fence that the resource has seen. */
    readonly newest: Fence,
  ) {
    super(`the fence ${fence} is stale: ${JSON.stringify(resource)} has seen the fence ${newest}`);
  }
}

const NAME_BYTES_MAX = 512;

/** @internal */
export function validate(resource: string, fence: Fence): void {
  const text = typeof resource === "string" && resource.isWellFormed();
  if (!text || resource === "" || Buffer.byteLength(resource) > NAME_BYTES_MAX) {
    throw new InvalidInput(`a resource name is Unicode text of 1 to ${NAME_BYTES_MAX} bytes`);
  }
  if (
    !(typeof fence === "bigint" || Number.isSafeInteger(fence)) ||
    fence < 0 ||
    fence >= 2n ** 63n
  ) {
    throw new InvalidInput(
      `a fence is a safe integer or a bigint from 0 to 2^63 - 1, not the ${typeof fence} ${fence}`,
    );
  }
}

/** @internal Judges the row that raising returned. Its fence is text, which no driver rounds. */
export function checkRow(resource: string, fence: Fence, row: unknown): void {
  const digits = typeof row === "object" && row !== null ? Object.values(row)[0] : undefined;
  if (typeof digits !== "string") {
    throw new InvalidInput("the guard cannot use this connection: its driver returned no row");
  }
  const newest = BigInt(digits);
  if (newest <= fence) return;
  throw new StaleFence(resource, fence, newest > Number.MAX_SAFE_INTEGER ? newest : Number(newest));
}

/** @internal As both databases take it: milliseconds that fit 32 bits, and never 0, which is "off". */
export function sqlTimeout(field: string, span: Duration): number {
  return Math.min(Math.max(Math.ceil(millis(field, span)), 1), 2 ** 31 - 1);
}

/** @internal */
export function busy(resource: string, waitMs: number, cause: unknown): Held {
  return new Held(
    `${JSON.stringify(resource)} stayed locked for ${waitMs} ms by another writer, ` +
      "which may be frozen: try again, or end that process",
    { cause },
  );
}
