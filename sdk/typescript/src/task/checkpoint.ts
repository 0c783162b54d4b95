import type { Request, Transport } from "../http/transport.js";
import type { Checkpoint } from "../types.js";
import { body } from "../wire.js";

/** A task's path, and how to send requests about it. */
export type Route = Pick<Request, "path" | "signal" | "patienceMs">;

type Stored = Omit<Checkpoint, "nextAction"> & { next_action?: string | null };

export async function readCheckpoint(
  transport: Transport,
  route: Route,
): Promise<Checkpoint | undefined> {
  const request = { ...route, method: "GET", path: `${route.path}/checkpoint` } as const;
  const { checkpoint } = await transport.call<{ checkpoint: Stored | null }>(request);
  if (!checkpoint) return undefined;
  const { phase, next_action: nextAction, outputs } = checkpoint;
  return { phase, ...(nextAction != null && { nextAction }), outputs: outputs ?? {} };
}

export async function writeCheckpoint(
  transport: Transport,
  route: Route,
  checkpoint: Checkpoint,
  fence?: number,
): Promise<void> {
  const text = body({ checkpoint: stored(checkpoint), fence });
  const path = `${route.path}/checkpoint`;
  await transport.call({ ...route, method: "PUT", path, body: text });
}

export function stored({ nextAction, ...rest }: Checkpoint): object {
  return { version: 1, next_action: nextAction, ...rest };
}
