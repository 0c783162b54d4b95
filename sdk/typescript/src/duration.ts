import { InvalidInput } from "./errors.js";

/** Milliseconds, or text such as `"500ms"`, `"15s"`, `"1h30m"` or `"14d"`. */
export type Duration = number | string;

const UNITS: Record<string, number> = { ms: 1, s: 1e3, m: 6e4, h: 36e5, d: 864e5 };
const PART = /(\d+(?:\.\d+)?)(ms|s|m|h|d) ?/g;

/** `Infinity` passes, for waits with no end. */
export function millis(field: string, span: unknown): number {
  if (typeof span === "number" && span >= 0) return span;
  if (typeof span === "string" && span !== "" && span.replace(PART, "") === "") {
    const parts = [...span.matchAll(PART)];
    return parts.reduce((sum, [, n, unit = ""]) => sum + Number(n) * (UNITS[unit] ?? 0), 0);
  }
  const given = typeof span === "string" ? JSON.stringify(span) : String(span);
  throw new InvalidInput(
    `${field} must be milliseconds or a duration such as "500ms", "15s" or "1h30m", not ${given}`,
    { field },
  );
}

/** The duration as the sidecar takes it. */
export function spell(field: string, span: unknown): string {
  const whole = Math.ceil(millis(field, span));
  if (Number.isSafeInteger(whole)) return `${whole}ms`;
  throw new InvalidInput(`${field} is too long: ${span}`, { field });
}
