import assert from "node:assert/strict";
import { join } from "node:path";
import { describe, test } from "node:test";
import { Held, InvalidInput, SqliteGuard } from "fencepost";
import { SQLITE_BEGIN } from "./support/documented.mjs";
import { leftOut, scratch } from "./support/processes.mjs";
import { available, connect } from "./support/sqlite.mjs";

const skip = !available && leftOut("there is neither node:sqlite nor Python's sqlite3");

describe("the SQLite guard", { skip }, () => {
  const guard = new SqliteGuard({ wait: 50 });
  const pair = (t) => {
    const file = join(scratch(), "db");
    return [connect(t, file), connect(t, file)];
  };

  test("a lower fence is refused before its block runs, with every digit counted", (t) => {
    const [db] = pair(t);
    const high = 2n ** 63n - 1n;
    guard.raise(db, "r", 9);
    assert.equal(
      guard.transaction(db, "r", 10, () => "done"),
      "done",
    );
    assert.throws(() => guard.raise(db, "r", 9), { code: "stale", fence: 9, newest: 10 });
    guard.raise(db, "r", high);
    guard.raise(db, "r", high);
    assert.throws(() => guard.transaction(db, "r", high - 1n, assert.fail), { newest: high });
  });

  test("it and a writer in another language fence each other", (t) => {
    const [db, other] = pair(t);
    const raise = (fence) => {
      for (const statement of SQLITE_BEGIN.slice(0, -1)) other.exec(statement);
      const row = other.prepare(SQLITE_BEGIN.at(-1).replace(/\?\d/g, "?")).get("ü", fence);
      other.exec("COMMIT");
      return row.fence;
    };
    raise(7);
    assert.throws(() => guard.raise(db, "ü", 6), { newest: 7 });
    guard.raise(db, "ü", 9);
    assert.equal(raise(8), 9);
  });

  test("a failed block is rolled back, and a locked database is Held", (t) => {
    const [db, other] = pair(t);
    assert.throws(() => guard.transaction(db, "r", 9, () => guard.raise(other, "r", 10)), Held);
    guard.raise(other, "r", 1);
  });

  test("what would escape the transaction is refused", (t) => {
    const [db] = pair(t);
    let ran = false;
    const awaiting = async () => {
      ran = true;
    };
    assert.throws(() => guard.transaction(db, "r", 1, awaiting), /cannot await/);
    assert.equal(ran, false);
    assert.throws(() => guard.transaction(db, "r", 1, () => awaiting()), /cannot await/);
    assert.throws(() => guard.check(db, "r", 1), /in a transaction/);
  });

  test("bad names and fences are refused", (t) => {
    const [db] = pair(t);
    for (const fence of [-1, 1.5, 2 ** 53, 2n ** 63n, "3", undefined, Number.NaN]) {
      assert.throws(() => guard.raise(db, "r", fence), InvalidInput);
    }
    for (const name of ["", "é".repeat(257), "\ud800", 7]) {
      assert.throws(() => guard.raise(db, name, 1), InvalidInput);
    }
  });
});
