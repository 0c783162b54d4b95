import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { Client, InvalidInput, Timeout, Unauthorized, Unavailable } from "fencepost";
import { startDev } from "fencepost/testing";
import { collect, freePort, run, scratch, startSidecar } from "./support/processes.mjs";
import { first, startProxy } from "./support/proxy.mjs";

const dev = await startDev();
after(dev.stop);

async function roundTrip(client, subject) {
  const worker = await client.serve(subject, (text) => text.length);
  try {
    assert.equal(await client.submitAndWait(subject, "é".repeat(500_000)), 500_000);
    assert.equal((await collect(client.tasks({ subject }))).length, 1);
  } finally {
    await worker.shutdown();
  }
}

/** A client whose first reply to a matching request is lost, after `meanwhile` has run. */
async function losing(t, pattern, meanwhile = () => {}) {
  const proxy = await startProxy(t, dev.url, first(pattern, { lose: meanwhile }));
  return new Client({ url: proxy.url });
}

test("a unix socket", async (t) => {
  const path = join(scratch(), "sidecar.sock");
  await startSidecar(t, dev, "--socket", path);
  await roundTrip(new Client({ url: `unix:${path}` }), "unix");
});

test("TLS with a private CA and a token", async (t) => {
  const folder = scratch();
  const [ca, key, file] = ["cert.pem", "key.pem", "token"].map((name) => join(folder, name));
  const make =
    "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
  await run("openssl", [...make.split(" "), "-out", ca, "-keyout", key]);
  const token = "a-token-that-is-long-enough-for-a-test";
  writeFileSync(file, token, { mode: 0o600 });
  const flags = ["--https-cert", ca, "--https-key", key, "--token-file", file];
  const { url } = await startSidecar(t, dev, "--listen", "127.0.0.1:0", ...flags);

  await roundTrip(new Client({ url, ca, token: `\ufeff${token}\r\n` }), "tls");
  await assert.rejects(new Client({ url, ca, token: "wrong" }).namespace(), Unauthorized);
  await assert.rejects(new Client({ url, token, connectTimeout: 0 }).namespace(), /self.signed/);
});

test("bad settings are named, and secrets are not", () => {
  for (const [options, cause] of [
    [[dev.url], /new Client\(\{ url \}\)/],
    [{ baseUrl: dev.url }, /no option "baseUrl"/],
    [{ url: "localhost:7411" }, /http:\/\/HOST:PORT/],
    [{ url: "http://me:secret@localhost" }, /FENCEPOST_TOKEN/],
    [{ token: "secret\nsecret" }, /printable ASCII/],
    [{ ca: join(scratch(), "none.pem") }, /cannot read the CA file/],
  ]) {
    const fits = (error) => cause.test(error.message) && !error.message.includes("secret");
    assert.throws(() => new Client(options), fits);
  }
  assert.throws(() => dev.client.lease(".."), InvalidInput);
});

test("with no sidecar, the error says how to start one; with another, that is used", async () => {
  const absent = [`http://127.0.0.1:${await freePort()}`, `unix:${join(scratch(), "none")}`];
  for (const url of absent) {
    const client = new Client({ url, connectTimeout: 100, retryFor: "1h" });
    await assert.rejects(client.namespace(), { code: "unavailable", message: /`fencepost dev`/ });
  }
  assert.ok((await new Client({ url: [...absent, dev.url].join(", ") }).namespace()).name);
});

test("Retry-After is honoured, but not beyond the deadline", async (t) => {
  const refuse = (seconds) => ({
    answer: (reply) => reply.writeHead(429, { "retry-after": seconds }).end("slow down"),
  });
  const brief = await startProxy(t, dev.url, first(/GET/, refuse(1)));
  const start = performance.now();
  await new Client({ url: brief.url }).namespace();
  assert.ok(performance.now() - start >= 990);

  const long = await startProxy(t, dev.url, first(/GET/, refuse(3600)));
  await assert.rejects(new Client({ url: long.url }).namespace(), Unavailable);
  assert.equal(long.seen.length, 1);
});

test("a lost reply appends no second entry", async (t) => {
  const log = (await losing(t, /POST .*entries/)).sharedLog("lost");
  assert.equal(await log.append("once"), 1);
  assert.equal(await log.head(), 1);
});

test("a lost reply makes no second retry, and no error of a cancel", async (t) => {
  const { id } = await dev.client.submit("lost", 1);
  assert.equal((await (await losing(t, /cancel/)).task(id).cancel()).state, "cancelled");
  const client = await losing(t, /retry/, () => dev.client.task(id).cancel());
  assert.equal((await client.task(id).retry()).generation, 2);
});

test("a lost reply breaks no second lease, and makes no error of a release", async (t) => {
  const lease = dev.client.lease("lost", { ttl: "1h" });
  await lease.acquire();
  const client = await losing(t, /break/, () => lease.acquire());
  await assert.rejects(client.lease("lost").break(), /may or may not/);
  const [{ fence }] = (await lease.status()).holders;
  await (await losing(t, /release/)).lease("lost").under(fence).release();
  assert.deepEqual((await lease.status()).holders, []);
});

test("a wait ends at its timeout or its signal", async () => {
  await assert.rejects(dev.client.submitAndWait("nobody", 1, { timeout: 50 }), Timeout);
  const task = await dev.client.submit("nobody", 1);
  await assert.rejects(task.result({ signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  const controller = new AbortController();
  const changes = task.follow({ signal: controller.signal });
  assert.equal((await changes.next()).value.state, "queued");
  controller.abort();
  await assert.rejects(changes.next(), { name: "AbortError" });
});

test("a result takes one request, and a busy worker batches its own", async (t) => {
  const { url, seen } = await startProxy(t, dev.url);
  const client = new Client({ url });
  const count = (pattern) => seen.filter((line) => pattern.test(line)).length;
  let [started, go] = [0];
  const together = new Promise((resolve) => {
    go = resolve;
  });
  const handler = (n) => {
    if (++started === 20) go();
    return together.then(() => n);
  };
  const worker = await client.serve("batch", handler, { concurrency: 20 });
  const numbers = [...Array(20).keys()];
  assert.deepEqual(
    await Promise.all(numbers.map((n) => client.submitAndWait("batch", n))),
    numbers,
  );
  await worker.shutdown();
  assert.equal(count(/\/v1\/tasks/), 20);
  assert.equal(count(/reports/), 1);
});
