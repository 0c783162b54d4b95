import assert from "node:assert/strict";
import { after, test } from "node:test";
import { startDev } from "fencepost/testing";
import { BINARY, run } from "./support/processes.mjs";

const { client, stop } = await startDev();
after(stop);

async function stored(payload) {
  const task = await client.submit("json", payload, { scope: typeof payload });
  return (await task.status()).payload;
}

const nested = (levels) => (levels === 0 ? 1 : [nested(levels - 1)]);

test("numbers come back with their value and their type", async () => {
  const numbers = [
    [2n ** 53n, 2n ** 53n + 1n, -(2n ** 53n), -(2n ** 63n), 2n ** 64n - 1n],
    [2 ** 53 - 1, -(2 ** 53 - 1), 2 ** 53, 2 ** 60, -(2 ** 63), 2 ** 64, 1e20, 1e21, 1e308],
    [0.1 + 0.2, 5e-324, 1e-7 / 3],
  ];
  assert.deepEqual(await stored(numbers), numbers);
  for (const number of numbers.flat()) assert.equal(await stored(number), number);
});

test("digits inside strings stay text", async () => {
  const wide = "18446744073709551615";
  const payload = { [wide]: wide, a: `"${wide}`, b: "\\", c: 2n ** 60n, d: `\\":${wide},"` };
  assert.deepEqual(await stored(payload), payload);
});

test("the id is the one that the command line gives", async () => {
  for (const [payload, text] of [
    [{ b: 1, a: [2n ** 64n - 1n, "é😀"] }, '{"a": [18446744073709551615, "é😀"], "b": 1.0}'],
    [[2n ** 60n, 5n, -0], "[1152921504606846976, 5, -0.0]"],
    [[2 ** 60, 1e20, 1e21], "[1.152921504606847e+18, 100000000000000000000, 1e21]"],
  ]) {
    const { stdout } = await run(BINARY, ["key", "json", text]);
    assert.equal((await client.submit("json", payload)).id, stdout.trim());
  }
});

test("a double that another language spells in full is read as a number", async () => {
  const { decode } = await import("../dist/json/decode.js");
  assert.deepEqual(decode("[100000000000000000000,-10000000000000000000]"), [1e20, -1e19]);
});

test("keys are data, whatever they look like", async () => {
  for (const wide of [1, 2n ** 60n]) {
    const payload = JSON.parse('{"__proto__": {"admin": true}, "made_at": "x", "a_base64": "!"}');
    payload.wide = wide;
    const back = await stored(payload);
    assert.deepEqual(back, payload);
    assert.equal(back.admin, undefined);
  }
});

test("bytes are raw, also as a view of a larger buffer", async () => {
  const bytes = new Uint8Array([9, 0, 255, 128, 9]).subarray(1, 4);
  assert.deepEqual(await stored(bytes), new Uint8Array([0, 255, 128]));
  assert.deepEqual(await stored(Buffer.alloc(0)), new Uint8Array());
});

test("JavaScript's own conventions hold", async () => {
  const payload = { absent: undefined, at: new Date(0), url: new URL("a:b") };
  assert.deepEqual(await stored(payload), { at: "1970-01-01T00:00:00.000Z", url: "a:b" });
  assert.equal(await stored(undefined), null);
  assert.deepEqual(await stored(nested(100)), nested(100));
});

test("what JSON would change is refused, by path and cause", async () => {
  const circle = {};
  circle.self = circle;
  for (const [value, cause] of [
    [Number.NaN, /is NaN/],
    [-Infinity, /is -Infinity/],
    [2n ** 64n, /wider than 64 bits/],
    [-(2n ** 63n) - 1n, /wider than 64 bits/],
    ["\ud83d", /lone surrogate/],
    [{ "\udc00": 1 }, /key with a lone surrogate/],
    [new Map([[1, 2]]), /type Map/],
    [new Set(), /type Set/],
    [new Error("x"), /type Error/],
    [/x/, /type RegExp/],
    [Promise.resolve(), /type Promise/],
    [new ArrayBuffer(1), /type ArrayBuffer/],
    [Buffer.from("x"), /binary/],
    [new Date(Number.NaN), /invalid Date/],
    [undefined, /is undefined/],
    [new Array(1), /is undefined/],
    [() => {}, /a function/],
    [Symbol(), /a symbol/],
    [circle, /circular/],
    [nested(99), /more than 100 levels/],
  ]) {
    await assert.rejects(client.submit("json", { a: [value] }), (error) => {
      assert.equal(error.code, "invalid_input");
      assert.match(error.message, /^payload\["a"\]\[0\]/);
      assert.match(error.message, cause);
      return true;
    });
  }
});

test("durations are text or milliseconds, and a misspelt option is named", async () => {
  for (const deadline of ["1h30m", "1.5h", 5_400_000]) {
    const task = await (await client.submit("json.span", deadline, { deadline })).status();
    assert.equal(task.deadline - task.submittedAt, 5_400_000);
  }
  for (const deadline of ["soon", "15", "", -1, Number.NaN, Infinity]) {
    await assert.rejects(client.submit("json", 1, { deadline }), { field: "deadline" });
  }
  await assert.rejects(client.submit("json", 1, { atempts: 3 }), /atempts/);
});
