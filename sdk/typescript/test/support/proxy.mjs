import { createServer, request } from "node:http";
import { listen } from "./processes.mjs";

/**
 * A proxy in front of a real sidecar. `rule(request)` may return `{ answer }` to answer by itself,
 * or `{ lose }` to pass the request on, await that function, and hang up instead of replying.
 */
export async function startProxy(t, url, rule = () => {}) {
  const seen = [];
  const server = createServer((incoming, outgoing) => {
    seen.push(`${incoming.method} ${incoming.url}`);
    const { answer, lose } = rule(incoming) ?? {};
    if (answer) return answer(outgoing);
    const headers = { ...incoming.headers, host: new URL(url).host };
    const onward = request(
      url + incoming.url,
      { method: incoming.method, headers },
      async (reply) => {
        reply.on("error", () => outgoing.destroy());
        if (!lose) return reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers));
        await lose();
        outgoing.destroy();
      },
    );
    onward.on("error", () => outgoing.destroy());
    outgoing.on("close", () => onward.destroy());
    incoming.pipe(onward);
  });
  t.after(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${await listen(server)}`, seen };
}

/** A rule that applies to the first request whose line matches. */
export function first(pattern, action) {
  let done = false;
  return ({ method, url }) => {
    if (done || !pattern.test(`${method} ${url}`)) return undefined;
    done = true;
    return action;
  };
}
