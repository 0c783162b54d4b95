import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";

export const BINARY = process.env.FENCEPOST_BIN || "fencepost";

export function run(file, args, options = {}) {
  return promisify(execFile)(file, args, { timeout: 120_000, ...options });
}

const folders = [];
process.once("exit", () => {
  for (const folder of folders) rmSync(folder, { recursive: true, force: true });
});

/** A folder that is removed when the process exits. */
export function scratch() {
  const folder = mkdtempSync(join(tmpdir(), "fencepost-test-"));
  folders.push(folder);
  return folder;
}

/** Another sidecar on the broker of `dev`, killed after the test. */
export async function startSidecar(t, dev, ...flags) {
  const args = ["sidecar", "--server", dev.natsUrl, "--json", ...flags];
  const child = spawn(BINARY, args, { stdio: ["ignore", "pipe", "ignore"] });
  t.after(() => child.kill("SIGKILL"));
  for await (const line of createInterface(child.stdout)) return { child, ...JSON.parse(line) };
  throw new Error(`fencepost ${args.join(" ")} did not start`);
}

export async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server.address().port;
}

export async function freePort() {
  const server = createServer();
  const port = await listen(server);
  await once(server.close(), "close");
  return port;
}

export async function eventually(what, condition) {
  for (const end = Date.now() + 60_000; !(await condition()); await setTimeout(20)) {
    if (Date.now() > end) throw new Error(`gave up waiting for ${what}`);
  }
}

export async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

/** A reason to skip tests that lack a program. In CI nothing may be left out. */
export function leftOut(what) {
  if (process.env.CI) throw new Error(`CI is set, and ${what}`);
  return `LEFT OUT: ${what}`;
}
