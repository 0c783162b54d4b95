// One request and its reply, with no retries and no timers.

import * as http from "node:http";
import * as https from "node:https";
import type { Endpoint } from "./endpoint.js";

export interface Outgoing {
  method: string;
  path: string;
  headers: Record<string, string>;
  body: string | undefined;
  /** Whether the connection may have to outlast five minutes of silence. */
  lasting: boolean;
  signal: AbortSignal;
}

export interface Incoming {
  status: number;
  retryAfter: string | null | undefined;
  chunks(): AsyncIterable<Uint8Array> | Uint8Array[];
}

/**
 * `fetch` takes neither a socket nor a CA. It also drops a connection after five silent minutes,
 * by timers that cannot be turned off, and a dropped stream would release a worker's tasks.
 */
export function exchange(endpoint: Endpoint, request: Outgoing): Promise<Incoming> {
  const plain = !endpoint.socketPath && !endpoint.ca && !request.lasting;
  return (plain ? byFetch : byNode)(endpoint, request);
}

async function byFetch({ base }: Endpoint, request: Outgoing): Promise<Incoming> {
  const { method, headers, body = null, signal } = request;
  // With "error", Node 20 lets garbage collection cut the signal off from the connection.
  const init = { method, headers, body, signal, redirect: "manual" } as const;
  const response = await fetch(base + request.path, init);
  // The closure keeps the response alive. Once that is collected, an unread body is cancelled.
  const chunks = (): AsyncIterable<Uint8Array> | [] => response.body ?? [];
  return { status: response.status, retryAfter: response.headers.get("retry-after"), chunks };
}

function byNode({ base, socketPath, ca }: Endpoint, request: Outgoing): Promise<Incoming> {
  const { method, headers, signal } = request;
  // A lasting connection stays out of the shared pool, whose limits the application may set.
  const agent = request.lasting ? false : undefined;
  const options = { method, headers, signal, socketPath, ca, agent };
  return new Promise((resolve, reject) => {
    const library = base.startsWith("https:") ? https : http;
    const outgoing = library.request(base + request.path, options, (response) => {
      // Reading the body throws the same error.
      response.on("error", () => {});
      const retryAfter = response.headers["retry-after"];
      resolve({ status: response.statusCode, retryAfter, chunks: () => response });
    });
    outgoing.on("error", reject);
    outgoing.end(request.body);
  });
}

const UNSENT = ["ECONNREFUSED", "ENOENT", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];

/** Whether the error proves that no connection was made. */
export function neverConnected(error: unknown): boolean {
  if (typeof error !== "object" || error === null) return false;
  const { code = "", cause } = error as { code?: string; cause?: unknown };
  return UNSENT.includes(code) || neverConnected(cause);
}
