import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { connect } from "node:net";
import { test } from "node:test";
import { startDev } from "fencepost/testing";
import { collect, eventually, run, scratch } from "./support/processes.mjs";

function closed(url) {
  const { hostname, port } = new URL(url);
  const refused = () =>
    new Promise((resolve) => {
      const socket = connect(port, hostname, () => resolve(!socket.destroy()));
      socket.on("error", () => resolve(true));
    });
  return eventually(`${url} to close`, refused);
}

test("each is empty, and stop ends it", async () => {
  const [one, two] = await Promise.all([startDev(), startDev()]);
  await one.client.submit("mine", 1);
  assert.deepEqual(await collect(two.client.tasks()), []);
  await Promise.all([one.stop(), two.stop(), two.stop()]);
  await Promise.all([one.url, one.natsUrl].map(closed));
});

test("one that is never stopped ends with its process, and ignores real settings", async () => {
  const script = `
    const dev = await (await import("fencepost/testing")).startDev();
    console.log(dev.url, dev.natsUrl, (await dev.client.namespace()).name);`;
  const env = { ...process.env, TMPDIR: scratch(), FENCEPOST_NAMESPACE: "production" };
  const { stdout } = await run(process.execPath, ["--input-type=module", "-e", script], { env });
  const [url, natsUrl, namespace] = stdout.trim().split(" ");
  assert.equal(namespace, "default");
  await Promise.all([url, natsUrl].map(closed));
  assert.deepEqual(readdirSync(env.TMPDIR), []);
});

test("a binary that is missing or fails is explained", async () => {
  await assert.rejects(startDev({ binary: "no-such-fencepost" }), /set FENCEPOST_BIN/);
  await assert.rejects(startDev({ binary: process.execPath }), /exited with 1: .*Cannot find/s);
});
