// What is peculiar to leaving a JavaScript handler. The conformance suite has the rest of runs.

import assert from "node:assert/strict";
import { once } from "node:events";
import { after, test } from "node:test";
import { Client, InvalidInput, MustWait } from "fencepost";
import { startDev } from "fencepost/testing";
import { sweep } from "./support/garbage.mjs";
import { collect, eventually } from "./support/processes.mjs";
import { first, startProxy } from "./support/proxy.mjs";

const dev = await startDev();
const { client } = dev;
after(dev.stop);

/** Thousands take minutes with a debug build, so they are left to be asked for. */
const CHILDREN = Number(process.env.FENCEPOST_TEST_CHILDREN ?? 300);
const PARKS = Number(process.env.FENCEPOST_TEST_PARKS ?? 200);
const timeout = "1m";

async function start(t, subject, handler, options) {
  const worker = await client.serve(subject, handler, options);
  t.after(() => worker.shutdown({ timeout: 0 }));
  return client.submit(subject, null, { attempts: 1 });
}

const parked = (task) =>
  eventually("the task to park", async () => (await task.status()).state === "waiting");

/** Resolves once a call has been told that it must wait. */
function told(t) {
  const { fetch } = globalThis;
  return new Promise((resolve) => {
    t.mock.method(globalThis, "fetch", async (...request) => {
      const response = await fetch(...request);
      if (response.status === 409) void response.clone().text().then(resolve);
      return response;
    });
  });
}

test("parking runs no catch or finally, aborts the signal and gives back what is held", async (t) => {
  const [lease, semaphore] = [client.lease("held"), client.semaphore("held", 1)];
  const shared = client.sharedCall("held", { ttl: "1m" });
  const [signals, ran] = [[], []];
  const task = await start(t, "holds", (_, attempt) => {
    const wait = async () => {
      try {
        await attempt.sleep("long", "10m");
      } catch {
        ran.push("catch");
      } finally {
        ran.push("finally");
      }
    };
    return lease.hold((held) => {
      signals.push(attempt.signal, held.signal);
      return semaphore.hold(() => shared.run(wait));
    });
  });
  await parked(task);
  assert.deepEqual([(await lease.status()).holders, (await semaphore.status()).holders], [[], []]);
  assert.equal((await shared.run(() => "mine", { wait: "30s" })).hit, false);
  assert.deepEqual([...signals.map(({ reason }) => reason.reason), ...ran], ["parked", "parked"]);
});

test("a lease that is granted after parking is given back unused", async (t) => {
  const lease = client.lease("late");
  const rival = await lease.acquire();
  let ran = false;
  const task = await start(t, "late", async (_, attempt) => {
    const holding = lease.hold(() => (ran = true), { wait: "1m" });
    await eventually("the wait for the lease", async () => (await lease.status()).waiting === 1);
    await Promise.all([holding, attempt.sleep("long", "10m")]);
  });
  await parked(task);
  await rival.release();
  await lease.hold(() => {}, { wait: "30s" });
  assert.equal(ran, false);
});

test("a step that is under way is recorded first, and no later one starts", async (t) => {
  const waiting = told(t);
  const task = await start(t, "steps", (_, attempt) => {
    const steps = async () => {
      const effect = () => waiting.then(() => attempt.step("inner", () => client.namespace()));
      await attempt.step("outer", effect, { unsafeToRepeat: true });
      await attempt.step("later", () => {});
    };
    return Promise.all([steps(), attempt.sleep("long", "10m")]);
  });
  await parked(task);
  const steps = (await collect(task.steps())).map(({ name, state }) => `${name} ${state}`);
  assert.deepEqual(steps.sort(), ["inner done", "outer done"]);
});

test("a handoff lets a step finish, gives back its lease, and frees its slot", async (t) => {
  const lease = client.lease("handed");
  const task = await start(t, "hands", (payload, attempt) => {
    if (attempt.hop) return payload;
    const slow = () => eventually("the lease", async () => (await lease.status()).fence > 0);
    const step = attempt.step("slow", () => slow().then(() => client.namespace()));
    const handOff = () => attempt.handOff({ subject: "hands", payload: "second" }, "tired");
    return Promise.all([step, lease.hold(handOff)]);
  });
  assert.equal(await task.result({ timeout }), "second");
  assert.equal((await collect(task.steps()))[0].state, "done");
  await lease.hold(() => {}, { wait: "30s" });
});

test("a wait or a handoff inside a step's effect is refused", async (t) => {
  const task = await start(t, "inside", async (_, attempt) => {
    const refused = (name, effect) =>
      assert.rejects(attempt.step(name, effect), {
        constructor: InvalidInput,
        message: /inside a step's effect/,
      });
    await refused("wait", () => attempt.sleep("long", "10m"));
    await refused("leave", () => attempt.handOff({ subject: "inside", payload: 1 }, "why"));
  });
  assert.equal(await task.result({ timeout }), null);
});

test("a stop frees a wait that a step is waiting for", async (t) => {
  const waiting = told(t);
  const task = await start(t, "knot", (payload, attempt) => {
    if (payload) return payload;
    const sleep = attempt.sleep("long", "10m");
    return Promise.all([sleep, attempt.step("tied", () => sleep)]);
  });
  await waiting;
  await task.cancel();
  assert.equal(await client.submitAndWait("knot", "next", { timeout }), "next");
});

test("concurrent calls all spawn before the task parks", async (t) => {
  const task = await start(t, "both", (_, attempt) =>
    Promise.all([1, 2, 3].map((n) => attempt.call(`n${n}`, { subject: "both-n", payload: n }))),
  );
  await parked(task);
  assert.equal((await task.run()).nodes.length, 4);
  await start(t, "both-n", (n) => n * 2);
  assert.deepEqual(await task.result({ timeout }), [2, 4, 6]);
});

test("by fence, a wait throws MustWait and a handoff returns", async () => {
  const task = await client.submit("by-fence", null);
  const claim = () => client.claim("by-fence", { wait: "30s", lease: "1m" });
  const ask = async (claimed) => (await claimed.ask("q", "Which?", { default: null })).answer();
  const asker = await claim();
  const error = await ask(asker).catch((thrown) => thrown);
  assert.ok(error instanceof MustWait, error);
  await asker.park(error.wait);
  const { id, default: fallback } = await client.question((await task.run()).nodes[1].id).status();
  assert.equal(fallback, null);
  await client.question(id).answer(2n ** 63n, "the editor");

  const second = await claim();
  assert.equal((await ask(second)).value, 2n ** 63n);
  const successor = await second.handOff({ subject: "by-fence", payload: 1 }, "tired");
  const third = await claim();
  assert.deepEqual([third.id, third.hop.from], [successor, task.id]);
});

test("lost replies to answers, a pass-up and a handoff change nothing", async (t) => {
  const lost = [/children\/\w+$/, /tasks.*answer/, /pass-up/, /questions.*answer/, /handoff/];
  let losses = 0;
  const rules = lost.map((pattern) => first(pattern, { lose: () => losses++ }));
  const proxy = await startProxy(t, dev.url, (request) =>
    rules.map((r) => r(request)).find(Boolean),
  );
  const lossy = new Client(proxy.url);
  const handler = async (payload, attempt) => {
    if (attempt.hop) return payload;
    if (payload === "child") {
      const asked = await Promise.all(["easy", "hard"].map((name) => attempt.ask(name, name)));
      return Promise.all(asked.map(async (pending) => (await pending.answer()).value));
    }
    const children = await attempt.spawn("one", [{ subject: "lossy", payload: "child" }]);
    for (;;) {
      const { question: asked } = await children.next();
      if (!asked) break;
      await (asked.prompt === "easy" ? attempt.answer(asked.id, 1) : attempt.passUp(asked.id));
    }
    await attempt.handOff({ subject: "lossy", payload: await children.any() }, "done");
  };
  const worker = await lossy.serve("lossy", handler);
  t.after(() => worker.shutdown({ timeout: 0 }));
  const task = await client.submit("lossy", null, { attempts: 1 });
  const open = async () => (await collect(client.inbox())).find(({ run }) => run === task.id);
  await eventually("the question", open);
  assert.equal((await lossy.question((await open()).id).answer(2, "the editor")).answer, 2);
  assert.deepEqual(await task.result({ timeout }), [1, 2]);
  await eventually("every reply to be lost", () => losses === lost.length);
  await worker.shutdown();
});

test(`a spawn of ${CHILDREN} gives its results in order`, async (t) => {
  const numbers = Array.from({ length: CHILDREN }, (_, n) => n);
  const task = await start(t, "wide", async (_, attempt) => {
    const children = numbers.map((payload) => ({ subject: "wide-n", payload }));
    return (await attempt.spawn("all", children)).all();
  });
  await start(t, "wide-n", (n) => n, { concurrency: 64 });
  assert.deepEqual(await task.result({ timeout: "15m" }), numbers);
});

test(`${PARKS} parked handlers are all collected`, async (t) => {
  const kept = [];
  const handler = (_, attempt) => {
    const mine = new Array(10_000).fill(attempt.id);
    kept.push(new WeakRef(mine), new WeakRef(attempt));
    const wait = async () => {
      await Promise.all([attempt.sleep("long", "1h"), once(attempt.signal, "abort")]);
      return mine;
    };
    return client.lease(`leak ${attempt.id}`).hold(wait);
  };
  await start(t, "leak", handler, { concurrency: 32 });
  for (let n = 1; n < PARKS; n += 50) {
    const batch = Array.from({ length: Math.min(50, PARKS - n) }, (_, at) => n + at);
    await Promise.all(batch.map((payload) => client.submit("leak", payload)));
    await eventually("the handlers to start", () => kept.length === 2 * (n + batch.length));
  }
  const count = async () =>
    (await collect(client.tasks({ subject: "leak", state: "running" }))).length;
  await eventually("every task to park", async () => (await count()) === 0);
  await eventually("every handler to be collected", async () => {
    await sweep();
    return kept.every((ref) => !ref.deref());
  });
  const waiting = await collect(client.tasks({ subject: "leak", state: "waiting" }));
  assert.equal(waiting.length, PARKS);
});
