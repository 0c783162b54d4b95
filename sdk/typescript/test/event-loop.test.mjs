import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Client, TaskFailed } from "fencepost";
import { startDev } from "fencepost/testing";
import { STREAM_SILENCE_MS } from "../dist/http/reply.js";
import { sweep } from "./support/garbage.mjs";
import { collect, eventually } from "./support/processes.mjs";
import { startProxy } from "./support/proxy.mjs";

const dev = await startDev();
after(dev.stop);

/** Set this above 300,000 to outlast the timeouts of `fetch` too. */
const BLOCK_MS = Number(process.env.FENCEPOST_TEST_BLOCK_MS ?? STREAM_SILENCE_MS + 1000);

test("a blocked event loop loses no task, lease, stream or wait", async (t) => {
  const client = new Client({ url: dev.url, retryFor: "5s" });
  const errors = [];
  const block = async (lease) => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, BLOCK_MS);
    await lease.put("woke", true);
    return "whole";
  };
  const handler = () => client.lease("blocked", { ttl: "2s" }).hold(block);
  const task = await client.submit("blocked", 1, { attempts: 1 });
  const [result, changes] = [task.result(), collect(task.follow())];
  const options = { lease: "2s", onError: (error) => errors.push(error) };
  const worker = await client.serve("blocked", handler, options);
  t.after(() => worker.shutdown());

  assert.equal(await result, "whole");
  assert.equal((await changes).at(-1).attempts, 1);
  assert.deepEqual(errors, []);
});

test("garbage collection closes no stream", async () => {
  const { client } = dev;
  const worker = await client.serve("swept", () => client.lease("swept").hold(sweep));
  await sweep();
  for (const n of [1, 2, 3]) await client.submitAndWait("swept", n, { attempts: 1 });
  await worker.shutdown();

  await Promise.all([1, 2, 3].map((n) => client.submit("listed", `${n}`.repeat(200_000))));
  let listed = 0;
  for await (const _ of client.tasks({ subject: "listed" })) await sweep(listed++);
  assert.equal(listed, 3);
});

test("after garbage collection, giving up still hangs up", async (t) => {
  let open = 0;
  const stall = (reply) => {
    open++;
    reply.on("close", () => open--);
    if (reply.req.url === "/v1/tasks") reply.write('{"id": "first"}\n');
  };
  const client = new Client((await startProxy(t, dev.url, () => ({ answer: stall }))).url);
  const controller = new AbortController();
  const waiting = client.task("a.b").result({ signal: controller.signal });
  const listing = client.tasks();
  await listing.next();
  await eventually("both requests", () => open === 2);
  await sweep();
  controller.abort();
  await Promise.all([assert.rejects(waiting, { name: "AbortError" }), listing.return()]);
  await eventually("both to close", () => open === 0);
});

test("whatever a handler throws or returns, the task says why it failed", async (t) => {
  const endings = [
    [() => Promise.reject("text"), /^text$/],
    [() => Promise.reject(undefined), /^undefined$/],
    [() => Promise.reject({ big: 1n }), /cannot be shown/],
    [() => Promise.reject(new TypeError("a", { cause: new Error("b") })), /^TypeError: a: b$/],
    [() => Promise.reject(new Error(`\ud800${"x".repeat(1e6)}`)), /^\ufffdx/],
    [() => new Map(), /^bad result: result is of type Map/],
    [(attempt) => attempt.step("s", () => Number.NaN), /^bad step result: result is NaN/],
    [(attempt) => attempt.progress("x".repeat(9000)), /at most 8192 bytes/],
  ];
  const worker = await dev.client.serve("odd", (index, attempt) => endings[index][0](attempt));
  t.after(() => worker.shutdown());
  for (const [index, [, reason]] of endings.entries()) {
    const error = await dev.client.submitAndWait("odd", index, { attempts: 1 }).catch((e) => e);
    assert.ok(error instanceof TaskFailed);
    assert.match(error.reason, reason);
  }
});
