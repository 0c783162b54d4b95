import { InvalidInput } from "../errors.js";
import { describe } from "../problem.js";

/** However it is escaped, a review then fits in the 8 KiB that a verifier may return. */
const REASON_CHARS_MAX = 1024;

/** What a verifier's handler or a check function returns. `true` or `false` will do too. */
export interface Review {
  accept: boolean;
  reason?: string;
}

export const Review = {
  /** Lets the result count. */
  accept: (): Review => ({ accept: true }),
  /** Has the work done again, and tells the next attempt the first 1,024 characters of `reason`. */
  reject: (reason: string): Review => ({
    accept: false,
    reason: describe(reason).slice(0, REASON_CHARS_MAX).toWellFormed(),
  }),
};

/** What it throws is no verdict. It reaches the caller, and the result stays undecided. */
export type Check<Given extends unknown[]> = (
  ...given: Given
) => Review | boolean | PromiseLike<Review | boolean>;

/** @internal Makes of `check` a function that says why it rejects what it is given, if it does. */
export function objector<Given extends unknown[]>(
  check: Check<Given>,
): (...given: Given) => Promise<string | undefined> {
  const field = "check";
  if (typeof check !== "function") throw new InvalidInput("check must be a function", { field });
  return async (...given) => {
    const said = await check(...given);
    const review = typeof said === "boolean" ? { accept: said } : said;
    if (typeof review?.accept !== "boolean") {
      const shown = describe(said).slice(0, 200);
      throw new InvalidInput(`check must return true, false or a Review, not ${shown}`, { field });
    }
    return review.accept ? undefined : describe(review.reason || "it did not pass the check");
  };
}
