// Requests to the server. The token stays in this tab, and travels only in a header.

const TOKEN = "fencepost.token";
/** Enough to read the largest run. A page says that it is stale long before. */
const DEADLINE_MS = 300_000;

export class Problem extends Error {
  /**
   * @param {number} status Zero if there was no reply.
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

/**
 * @param {string} path After `v1/`.
 * @param {RequestInit} [options]
 */
export async function request(path, options = {}) {
  const token = sessionStorage.getItem(TOKEN);
  const deadline = AbortSignal.timeout(DEADLINE_MS);
  const reply = await fetch(`v1/${path}`, {
    ...options,
    headers: token === null ? {} : { Authorization: `Bearer ${token}` },
    signal: options.signal ? AbortSignal.any([options.signal, deadline]) : deadline,
  }).catch(() => {
    throw new Problem(0, "the dashboard's server does not answer");
  });
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => null);
  throw new Problem(reply.status, problem?.detail ?? `the server answered ${reply.status}`);
}

/**
 * @param {string} source
 * @param {AbortSignal} signal
 */
export async function read(source, signal) {
  return (await request(`dashboard/${source}`, { signal })).json();
}

/**
 * @param {string} path
 * @param {object | string} [body] A string is JSON already.
 */
export async function post(path, body = {}) {
  const text = typeof body === "string" ? body : JSON.stringify(body);
  await (await request(path, { method: "POST", body: text })).body?.cancel();
}

/**
 * A path with those parameters that have a value.
 * @param {string} path
 * @param {Record<string, string | null | undefined>} parameters
 */
export function withQuery(path, parameters) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) if (value) query.set(name, value);
  return query.size ? `${path}?${query}` : path;
}

/** @param {unknown} cause */
export function asProblem(cause) {
  return cause instanceof Problem ? cause : new Problem(0, `the reply is unreadable: ${cause}`);
}
