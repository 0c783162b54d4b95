import * as errors from "./errors.js";

/** RFC 9457 problem details, as the sidecar sends them. */
export interface Problem extends errors.ErrorDetails {
  title?: string;
  detail?: string;
}

const CLASSES = [
  errors.BrokerRefused,
  errors.BudgetSpent,
  errors.ChildFailed,
  errors.Conflict,
  errors.Corrupt,
  errors.Draining,
  errors.Forbidden,
  errors.Full,
  errors.Held,
  errors.InvalidInput,
  errors.Loop,
  errors.MustWait,
  errors.NoQuorum,
  errors.NotFound,
  errors.OutcomeUnknown,
  errors.Overloaded,
  errors.Rejected,
  errors.Retracted,
  errors.Stale,
  errors.TooLarge,
  errors.Unauthorized,
  errors.Unavailable,
  errors.Unsupported,
  errors.Untrusted,
  errors.WrongState,
  errors.WrongVersion,
];

/** Statuses that ask for another try, also from a proxy or with a code that is new. */
const PASSING = [408, 429, 503, 504];

export function fromProblem(problem: Problem): errors.FencepostError {
  const { code, status = 0 } = problem;
  const passing = PASSING.includes(status) || (status === 502 && code === undefined);
  const fallback = passing ? errors.Unavailable : errors.FencepostError;
  const Class = CLASSES.find((known) => known.code === code) ?? fallback;
  return new Class(problem.detail ?? problem.title ?? `status ${status}`, problem);
}

/** Whether the sidecar refused content that no further try could store. */
export function isBadContent(error: unknown): error is errors.FencepostError {
  return error instanceof errors.InvalidInput || error instanceof errors.TooLarge;
}

/** Well over what a task keeps, so that the sidecar decides what to cut. */
const REASON_CHARS_MAX = 16_384;

/** Anything thrown, with its causes, as text that can be stored. */
export function describe(thrown: unknown): string {
  const parts = [spell(thrown)];
  for (let at = thrown; at instanceof Error && at.cause !== undefined && parts.length < 16; ) {
    at = at.cause;
    const part = spell(at);
    if (!parts.some((earlier) => earlier.includes(part))) parts.push(part);
    else break;
  }
  const text = parts.join(": ");
  const half = REASON_CHARS_MAX / 2;
  const long = text.length > REASON_CHARS_MAX;
  return (long ? `${text.slice(0, half)}…${text.slice(-half)}` : text).toWellFormed();
}

function spell(thrown: unknown): string {
  try {
    if (!(thrown instanceof Error)) {
      return typeof thrown === "object" ? String(JSON.stringify(thrown)) : String(thrown);
    }
    const message = String(thrown.message || ((thrown as { code?: string }).code ?? ""));
    const plain = thrown.name === "Error" || thrown instanceof errors.FencepostError;
    return plain && message ? message : `${thrown.name}: ${message}`;
  } catch {
    return "a value that cannot be shown was thrown";
  }
}
