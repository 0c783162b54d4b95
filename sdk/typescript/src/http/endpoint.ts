import { readFileSync } from "node:fs";
import { InvalidInput } from "../errors.js";
import { describe } from "../problem.js";

/** One sidecar. */
export interface Endpoint {
  /** As it was given, for messages. */
  name: string;
  /** What paths are appended to. */
  base: string;
  socketPath?: string;
  ca?: string | undefined;
}

export function endpoints(urls: string | readonly string[], caFile?: string): Endpoint[] {
  const ca = caFile ? readCa(caFile) : undefined;
  const names = (typeof urls === "string" ? urls.split(",") : urls).map((url) => url.trim());
  const all = names.filter((name) => name !== "").map((name) => endpoint(name, ca));
  if (all.length === 0) throw new InvalidInput("no sidecar URL is given");
  return all;
}

function endpoint(name: string, ca: string | undefined): Endpoint {
  const socketPath = /^unix:(?:\/\/)?(.+)/.exec(name)?.[1];
  if (socketPath) return { name, base: "http://localhost", socketPath };
  if (name.includes("@")) {
    throw new InvalidInput("a sidecar URL takes no credentials: set FENCEPOST_TOKEN instead");
  }
  if (!/^https?:\/\/[^?#]+$/i.test(name) || !URL.canParse(name)) {
    throw new InvalidInput(
      `a sidecar URL is http://HOST:PORT, https://HOST:PORT or unix:PATH, not ${JSON.stringify(name)}`,
    );
  }
  const base = new URL(name).href.replace(/\/+$/, "");
  return { name, base, ca: base.startsWith("https:") ? ca : undefined };
}

function readCa(file: string): string {
  let text: string;
  try {
    text = new TextDecoder().decode(readFileSync(file));
  } catch (cause) {
    throw new InvalidInput(`cannot read the CA file: ${describe(cause)}`, { cause });
  }
  if (text.includes("-----BEGIN CERTIFICATE-----")) return text;
  throw new InvalidInput(`the CA file ${file} has no PEM certificate in UTF-8`);
}

/** Checked here because `fetch` would quote a bad header, token and all, in its error. */
export function authorization(token: string | undefined): Record<string, string> {
  const trimmed = token?.trim();
  if (!trimmed) return {};
  if (/^[ -~]+$/.test(trimmed)) return { authorization: `Bearer ${trimmed}` };
  throw new InvalidInput("the token has a character that is not printable ASCII");
}
