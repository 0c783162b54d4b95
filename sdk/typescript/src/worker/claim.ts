import { millis } from "../duration.js";
import type { Transport } from "../http/transport.js";
import { poll } from "../http/waits.js";
import type { WaitOptions } from "../options.js";
import { FencedTask } from "../task/fenced.js";
import { type Delivery, type SourceOptions, source } from "./source.js";

export interface ClaimOptions extends SourceOptions, WaitOptions {}

/** A task that stays claimed only while `heartbeat` is called. */
export type Claim<P = unknown> = FencedTask & Readonly<Delivery<P>>;

/** @internal */
export async function claim<P>(
  transport: Transport,
  subject: string,
  { wait = 0, signal, ...options }: ClaimOptions,
): Promise<Claim<P> | undefined> {
  const request = { method: "POST", path: "/v1/claims", body: source(subject, options) } as const;
  // The wait is for a task. An outage is waited out as for any other call.
  const waiting = { timeout: millis("wait", wait), signal };
  const found = await poll<Delivery<P> | undefined>(
    transport,
    waiting,
    () => request,
    Boolean,
    Infinity,
  );
  return found && Object.assign(new FencedTask(transport, found.id, found.fence), found);
}
