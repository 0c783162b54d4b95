// The tarball, installed outside the checkout, and the examples run against it.

import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { startDev } from "fencepost/testing";
import { run, scratch } from "./support/processes.mjs";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const cwd = scratch();

// `npm test` has built it, and building again would rewrite it under the other tests.
const staged = scratch();
cpSync(here("../dist"), join(staged, "dist"), { recursive: true });
const { scripts: _, ...manifest } = JSON.parse(readFileSync(here("../package.json")));
writeFileSync(join(staged, "package.json"), JSON.stringify(manifest));
const packed = await run("npm", ["pack", "--json", staged], { cwd });
writeFileSync(join(cwd, "package.json"), '{"type": "module"}');
const tarball = `./${JSON.parse(packed.stdout)[0].filename}`;
await run("npm", ["install", "--offline", "--no-audit", tarball], { cwd });
cpSync(here("../../../examples/typescript"), cwd, { recursive: true });

const dev = await startDev();
after(dev.stop);

for (const [example, lastLine] of [
  ["hello.mjs", "42"],
  ["checks.mjs", "verified 7, checked 8, merged 9"],
  ["tour.mjs", "3 charges, 1000 cents booked"],
  ["team.mjs", "published 3 notes for 300 tokens; released the second room"],
]) {
  test(`${example} ends by itself, twice`, async () => {
    const env = { ...process.env, FENCEPOST_URL: dev.url };
    for (let round = 0; round < 2; round++) {
      const { stdout, stderr } = await run(process.execPath, [example], { cwd, env });
      assert.equal(stdout.trim().split("\n").at(-1), lastLine);
      assert.equal(stderr, "");
    }
  });
}

test("its declarations serve a strict program", async () => {
  cpSync(here("support/typed.ts"), join(cwd, "typed.ts"));
  const flags = "--strict --exactOptionalPropertyTypes --noEmit --module nodenext --target es2022";
  const { stdout } = await run("tsc", [...flags.split(" "), "typed.ts"], { cwd }).catch((e) => e);
  assert.equal(stdout, "");
});
