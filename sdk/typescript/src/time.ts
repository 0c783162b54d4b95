import { setMaxListeners } from "node:events";

const SLICE_MS = 250;
const READ_MS = 10;

/**
 * Calls `ring` after `ms` in which the event loop ran, and returns a function that cancels it.
 *
 * A plain timer fires as soon as a blocked loop wakes, before the sockets are read, and so would
 * blame the sidecar for the silence. Here a block of any length counts as one slice.
 */
export function alarm(ms: number, ring: () => void): () => void {
  let timer: ReturnType<typeof setTimeout>;
  const arm = (left: number): void => {
    const next = left > 0 ? () => arm(left - SLICE_MS) : ring;
    timer = setTimeout(next, Math.max(0, Math.min(left, SLICE_MS)));
  };
  arm(ms);
  return () => clearTimeout(timer);
}

/** An alarm that counts blocked time too, but on waking lets the sockets be read before it rings. */
export function wallAlarm(ms: number, ring: () => void): () => void {
  let cancel = (): void => clearTimeout(timer);
  const timer = setTimeout(
    () => {
      cancel = alarm(READ_MS, ring);
    },
    Math.max(0, ms - READ_MS),
  );
  return () => cancel();
}

/** Calls `react` once the signal aborts, and returns a function that stops listening. */
export function onAbort(signal: AbortSignal | undefined, react: () => void): () => void {
  if (signal?.aborted) react();
  else signal?.addEventListener("abort", react, { once: true });
  return () => signal?.removeEventListener("abort", react);
}

/** A controller whose signal any number of requests may listen to without a warning. */
export function sharedController(): AbortController {
  const controller = new AbortController();
  setMaxListeners(2 ** 30, controller.signal);
  return controller;
}

export const LATE = Symbol("late");

/** What `work` gives, or `LATE` after an alarm of `ms`. Either way `work` goes on. */
export function within<T>(
  ms: number,
  work: Promise<T>,
  signal?: AbortSignal,
): Promise<T | typeof LATE> {
  let [cancel, unlisten] = [() => {}, () => {}];
  return new Promise<T | typeof LATE>((resolve, reject) => {
    work.then(resolve, reject);
    cancel = alarm(ms, () => resolve(LATE));
    unlisten = onAbort(signal, () => reject(signal?.reason));
  }).finally(() => {
    cancel();
    unlisten();
  });
}

export async function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  await within(ms, new Promise(() => {}), signal);
}

/** Runs `work` with a signal that follows `outer`, and aborts with `late()` after `ms`. */
export async function bounded<T>(
  ms: number,
  outer: AbortSignal | undefined,
  late: () => Error,
  work: (signal: AbortSignal | undefined) => Promise<T>,
): Promise<T> {
  if (ms === Infinity) return work(outer);
  const controller = new AbortController();
  const cancel = alarm(ms, () => controller.abort(late()));
  const unlisten = onAbort(outer, () => controller.abort(outer?.reason));
  try {
    return await work(controller.signal);
  } finally {
    cancel();
    unlisten();
  }
}
