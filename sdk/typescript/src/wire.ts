// The HTTP API's spelling: snake case, durations and times as text, raw bytes as base64.

import { Buffer } from "node:buffer";
import { spell } from "./duration.js";
import { InvalidInput } from "./errors.js";
import { encode } from "./json/encode.js";

const CONTENT = new Set(["payload", "result", "progress", "value", "input", "answer", "content"]);
/** These have the user's own keys too. */
const VERBATIM = new Set([
  "checkpoint",
  "details",
  "options",
  "default",
  "budget",
  "spent",
  "payload_schema",
  "result_schema",
]);
const TIMES = /(^|_)at$|^(deadline|not_before|since|until)$/;
const DURATIONS = new Set([
  "attempt_timeout",
  "backoff",
  "commit_within",
  "deadline",
  "delay",
  "duration",
  "flat_after",
  "grace",
  "lease",
  "longest_hold",
  "per",
  "postpone",
  "progress_timeout",
  "ttl",
]);

/** Text that is JSON already. */
export class Json {
  constructor(readonly text: string) {}
}

/**
 * A request's body. Options pass through unchecked, so the sidecar refuses a misspelt one by name.
 * A content field that is present and `undefined` is sent as `null`.
 */
export function body(fields: object): string {
  const members: string[] = [];
  for (const [key, value] of Object.entries(fields)) {
    const name = key.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
    if (CONTENT.has(name)) members.push(content(name, value));
    else if (value != null) members.push(`${JSON.stringify(name)}:${option(name, value)}`);
  }
  return `{${members.join(",")}}`;
}

/** Joins two bodies, so that large content is encoded once however often it is sent. */
export function merge(first: string, second: string): string {
  if (first === "{}" || second === "{}") return first === "{}" ? second : first;
  return `${first.slice(0, -1)},${second.slice(1)}`;
}

function content(name: string, value: unknown): string {
  if (!(value instanceof Uint8Array)) return `"${name}":${encode(name, value ?? null)}`;
  const bytes = Buffer.from(value.buffer, value.byteOffset, value.byteLength);
  return `"${name}_base64":"${bytes.toString("base64")}"`;
}

function option(name: string, value: unknown): string {
  if (value instanceof Json) return value.text;
  if (!DURATIONS.has(name)) return encode(name, value);
  const one = (span: unknown): string => spell(name, span);
  return JSON.stringify(Array.isArray(value) ? value.map(one) : one(value));
}

/** A reply as callers see it. Content is left exactly as it is. */
export function present<T>(reply: unknown, logged = false): T {
  if (Array.isArray(reply)) return reply.map((item) => present(item, logged)) as T;
  if (typeof reply !== "object" || reply === null) return reply as T;
  const shown: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(reply)) {
    const key = name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
    // In a run's log `content` describes what was said, which is its `value`.
    const described = logged && name === "content";
    if (!described && (CONTENT.has(name) || VERBATIM.has(name))) {
      shown[key] = value;
    } else if (name === "inputs" && "id" in reply) {
      shown[key] = value.map((input: { name: string }) => ({
        ...present<object>(input),
        heldAs: { task: reply.id, input: input.name },
      }));
    } else if (name.endsWith("_base64")) {
      shown[name.slice(0, -"_base64".length)] = new Uint8Array(Buffer.from(value, "base64"));
    } else {
      const isTime = typeof value === "string" && TIMES.test(name);
      shown[key] = isTime ? new Date(value) : present(value, logged || name === "entries");
    }
  }
  return shown as T;
}

/** A name or an id as one segment of a path. */
export function segment(what: string, name: string): string {
  if (name === "." || name === "..") {
    throw new InvalidInput(`${what} cannot be "${name}", which URLs drop from a path`);
  }
  return escaped(what, name);
}

/** A query string. An array repeats its name, and `undefined` is left out. */
export function query(fields: object): string {
  const pairs = Object.entries(fields).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => `${name}=${escaped(name, String(value))}`),
  );
  return pairs.length > 0 ? `?${pairs.join("&")}` : "";
}

function escaped(what: string, text: string): string {
  if (typeof text !== "string" || text === "") {
    throw new InvalidInput(`${what} must be a string that is not empty`);
  }
  if (!text.isWellFormed()) throw new InvalidInput(`${what} has a lone surrogate`);
  return encodeURIComponent(text);
}
