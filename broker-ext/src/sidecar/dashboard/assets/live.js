// Keeps the data of the current page fresh, and knows when it is not.

import { asProblem, read } from "./api.js";
import { setClock } from "./format.js";

const EVERY_MS = 2000;
/** A page that is slow to read is read less often, so that it keeps the broker mostly idle. */
const REST_FACTOR = 4;
/** A request that takes this much longer than the last one makes the page stale. */
const LATE_MS = 6000;

export const live = {
  /** @type {Session | undefined} */
  session: undefined,
  /** @type {unknown} */
  data: undefined,
  /** @type {import("./api.js").Problem | undefined} */
  problem: undefined,
  /** When the data came, by this device's clock. */
  readAt: 0,
  late: false,
  /** Whether it is read too seldom to be called live. */
  slow: false,
  paused: false,
};

/** @type {string | undefined} */
let source;
let reading = new AbortController();
let [timer, tookMs] = [0, 0];
let draw = () => {};

/** @param {() => void} listener */
export function onChange(listener) {
  draw = listener;
}

export function redraw() {
  draw();
}

/** @param {string | undefined} next The route to follow from now on. */
export function follow(next) {
  [source, tookMs] = [next, 0];
  Object.assign(live, { data: undefined, problem: undefined, late: false });
  draw();
  refresh();
}

export function togglePause() {
  live.paused = !live.paused;
  if (live.paused) clearTimeout(timer);
  else refresh();
  draw();
}

export async function refresh() {
  clearTimeout(timer);
  reading.abort();
  reading = new AbortController();
  const [{ signal }, began] = [reading, performance.now()];
  const lateness = setTimeout(() => {
    live.late = true;
    draw();
  }, LATE_MS + tookMs);
  const [session, data] = await Promise.allSettled([
    read("session", signal),
    source && read(source, signal),
  ]);
  clearTimeout(lateness);
  if (signal.aborted) return;

  if (session.status === "fulfilled") {
    live.session = session.value;
    if (session.value.at) setClock(session.value.at);
  }
  const failure = [session, data].find((outcome) => outcome.status === "rejected");
  [live.problem, live.late] = [failure && asProblem(failure.reason), false];
  const status = live.problem?.status;
  if (!failure && data.status === "fulfilled") [live.data, live.readAt] = [data.value, Date.now()];
  if (status === 401 || status === 403 || status === 404) live.data = undefined;
  if (status === 401) live.session = undefined;

  tookMs = failure ? 0 : performance.now() - began;
  live.slow = REST_FACTOR * tookMs > 2 * LATE_MS;
  if (status !== 401 && !live.paused) {
    const again = () => document.hidden || refresh();
    timer = setTimeout(again, Math.max(EVERY_MS, REST_FACTOR * tookMs));
  }
  draw();
}

document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !live.paused && live.problem?.status !== 401) refresh();
});
