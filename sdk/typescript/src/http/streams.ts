// Listings and followed streams, as async iterables. Leaving the loop closes the connection.

import { Corrupt, type FencepostError, Unavailable, Unsupported } from "../errors.js";
import { fromProblem, type Problem } from "../problem.js";
import { present } from "../wire.js";
import { Backoff } from "./backoff.js";
import type { Reply, ServerEvent } from "./reply.js";
import type { Request, Transport } from "./transport.js";

/** A stream that holds something for as long as it is open, and its first event. */
export interface Opened {
  reply: Reply;
  first: ServerEvent;
  events: AsyncIterable<ServerEvent>;
}

export function openEvents(
  transport: Transport,
  request: Omit<Request, "method">,
  silenceMs?: number,
): Promise<Opened> {
  return transport.open({ ...request, method: "POST", lasting: true }, async (reply) => {
    const events = reply.events();
    const first = await events.next();
    if (first.done) throw new Unavailable("the sidecar ended the stream before it had begun");
    reply.silenceMs = silenceMs ?? reply.silenceMs;
    return { reply, events, first: first.value };
  });
}

export function list<T>(
  transport: Transport,
  path: string,
  signal?: AbortSignal,
): AsyncGenerator<T, void> {
  return items(transport, { method: "GET", path, signal });
}

/** An unreadable record hides no others: the first is thrown once the rest has been listed. */
export async function* items<T>(transport: Transport, request: Request): AsyncGenerator<T, void> {
  const reply = await transport.open(request, async (reply) => reply);
  let unreadable: FencepostError | undefined;
  try {
    for await (const line of reply.lines()) {
      if (line === "") continue;
      const item = reply.parse(line) as { problem?: Problem };
      if (!item.problem) {
        yield present<T>(item);
        continue;
      }
      const error = fromProblem(item.problem);
      if (!(error instanceof Corrupt || error instanceof Unsupported)) throw error;
      unreadable ??= error;
    }
  } finally {
    reply.close();
  }
  if (unreadable) throw unreadable;
}

/** The events called `name`, resumed across outages, up to and including one that is `last`. */
export async function* follow<T>(
  transport: Transport,
  path: string,
  name: string,
  signal: AbortSignal | undefined,
  last: (item: T) => boolean = () => false,
): AsyncGenerator<T, void> {
  const headers: Record<string, string> = {};
  const request = { method: "GET", path, headers, signal, lasting: true } as const;
  let backoff = new Backoff();
  for (;;) {
    const reply = await transport.open(request, async (reply) => reply);
    const openedAt = reply.heardAt;
    let failure: unknown = new Unavailable("the sidecar ended the stream");
    try {
      if (reply.status === 204) return;
      for await (const event of reply.events()) {
        if (event.name === "unreadable") throw fromProblem(event.data as Problem);
        if (event.name !== name) continue;
        if (event.id !== undefined) headers["last-event-id"] = event.id;
        yield event.data as T;
        if (last(event.data as T)) return;
      }
    } catch (error) {
      failure = error;
    } finally {
      reply.close();
    }
    // A stream that broke after it had worked starts a new outage. One that reports it does not.
    const reported = failure instanceof Unavailable && failure.status !== undefined;
    if (reply.heardAt - openedAt > (reported ? transport.retryForMs : 1000))
      backoff = new Backoff();
    transport.after(reply.endpoint);
    await backoff.pause(failure, transport.retryForMs, signal);
  }
}
