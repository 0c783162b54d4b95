import assert from "node:assert/strict";
import { test } from "node:test";
import { startDev } from "fencepost/testing";
import { collect, run } from "./support/processes.mjs";

test("a handler that throws is reported with its stack, and one that gives up is not", async () => {
  const script = `
    const { GiveUp } = await import("fencepost");
    const { client, stop } = await (await import("fencepost/testing")).startDev();
    const worker = await client.serve("job", function faulty(n) {
      if (n === 1) throw new GiveUp("on purpose");
      return n.missing.member;
    });
    for (const n of [1, 2]) await client.submitAndWait("job", n, { attempts: 1 }).catch(() => {});
    await worker.shutdown();
    await stop();`;
  const { stderr } = await run(process.execPath, ["--input-type=module", "-e", script]);
  assert.match(stderr, /FencepostWarning: .*attempt 1 of job\.\w+ failed: .*member.*at faulty/s);
  assert.doesNotMatch(stderr, /on purpose/);
});

test("a listing takes its subject first, or among its options", async (t) => {
  const dev = await startDev();
  t.after(() => dev.stop());
  const { client } = dev;
  const [{ id }] = await Promise.all([client.submit("a.one", 1), client.submit("b.one", 1)]);
  const ids = async (...args) => (await collect(client.tasks(...args))).map((task) => task.id);
  assert.deepEqual([await ids("a.>"), await ids({ subject: "a.>" })], [[id], [id]]);
  assert.deepEqual(await ids("a.>", { state: "failed" }), []);
});
