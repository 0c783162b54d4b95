import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { Held, InvalidInput, PostgresGuard, StaleFence } from "fencepost";
import { startDev } from "fencepost/testing";
import { POSTGRES_BEGIN, POSTGRES_INSTALL } from "./support/documented.mjs";
import { bin, pg, startPostgres } from "./support/postgres.mjs";
import { eventually, leftOut } from "./support/processes.mjs";

describe("the PostgreSQL guard", { skip: !bin && leftOut("PostgreSQL is not installed") }, () => {
  const guard = new PostgresGuard({ longestPause: "1m", wait: "1m" });
  let server;
  before(async () => {
    server = await startPostgres();
  });
  after(() => server.stop());

  async function sessions(t, count) {
    const all = await Promise.all(Array.from({ length: count }, () => server.connect(t)));
    await Promise.all(all.map((db) => guard.install(db)));
    return all;
  }

  const scalar = async (db, sql) =>
    (await db.query(`SELECT (${sql})::text AS value`)).rows[0].value;

  /** Resolves, with a function that lets it commit, once a transaction has the row. */
  const occupy = (using, db, resource, fence) =>
    new Promise((entered) => {
      const ended = using.transaction(db, resource, fence, () => {
        return new Promise((finish) => entered(() => Promise.all([finish(), ended])));
      });
    });

  test("a missing table is explained", async (t) => {
    const db = await server.connect(t);
    await db.query("SET search_path = pg_temp");
    await assert.rejects(guard.raise(db, "r", 1), /call install first/);
  });

  test("a task cannot park inside a transaction, which would stay open", async (t) => {
    const [[db], { client, stop }] = await Promise.all([sessions(t, 1), startDev()]);
    const worker = await client.serve("parks", (_, attempt) =>
      guard.transaction(db, "parks", 1, () => attempt.sleep("long", "10m")),
    );
    t.after(() => worker.shutdown().then(stop));
    const result = client.submitAndWait("parks", null, { attempts: 1, timeout: "1m" });
    await assert.rejects(result, /cannot wait inside a guarded transaction/);
  });

  test("a lower fence is refused before its block runs, with every digit counted", async (t) => {
    const [db] = await sessions(t, 1);
    const [name, high] = ["naïve\0'; DROP --", 2n ** 63n - 1n];
    await guard.raise(db, name, high);
    await guard.raise(db, name, high);
    const refused = { name: "StaleFence", code: "stale", fence: high - 1n, newest: high };
    await assert.rejects(guard.transaction(db, name, high - 1n, assert.fail), refused);
    await guard.raise(db, "another", 1);
  });

  test("it and a writer in another language fence each other", async (t) => {
    const [db, other] = await sessions(t, 2);
    for (const statement of POSTGRES_INSTALL) await other.query(statement);
    const raise = async (fence) => {
      for (const statement of POSTGRES_BEGIN.slice(0, -1)) await other.query(statement);
      const { rows } = await other.query(POSTGRES_BEGIN.at(-1), [Buffer.from("ü\\x"), fence]);
      await other.query("COMMIT");
      return Object.values(rows[0])[0];
    };
    await raise("7");
    await assert.rejects(guard.raise(db, "ü\\x", 6), { newest: 7 });
    await guard.raise(db, "ü\\x", 9);
    assert.equal(await raise("8"), "9");
  });

  test("a failed block is rolled back, even if it swallows the error", async (t) => {
    const [db] = await sessions(t, 1);
    await assert.rejects(
      guard.transaction(db, "undone", 9, () => assert.fail("no")),
      /no/,
    );
    const swallow = (inside) => inside.query("SELECT 1/0").catch(() => {});
    await assert.rejects(guard.transaction(db, "undone", 9, swallow), /rolled back/);
    await guard.raise(db, "undone", 1);
  });

  test("calls that share a connection take turns", async (t) => {
    const [db] = await sessions(t, 1);
    await db.query("CREATE TABLE counter AS SELECT 0 AS n");
    const add = async (inside) => {
      const n = Number(await scalar(inside, "SELECT n FROM counter"));
      await inside.query(`UPDATE counter SET n = ${n + 1}`);
    };
    await Promise.all([1, 2, 3, 4].map(() => guard.transaction(db, "counter", 1, add)));
    assert.equal(await scalar(db, "SELECT n FROM counter"), "4");
  });

  test("a pool lends one connection for the whole transaction", async (t) => {
    const [db] = await sessions(t, 1);
    const pool = pg ? new pg.Pool({ connectionString: server.url }) : poolOf(db);
    await guard.transaction(pool, "pooled", 2, async (inside) => {
      assert.equal(pool.idleCount, 0);
      assert.equal(await scalar(inside, "current_setting('lock_timeout')"), "1min");
    });
    await assert.rejects(guard.raise(pool, "pooled", 1), StaleFence);
    assert.equal(pool.idleCount, 1);
    await pool.end?.();
  });

  test("a locked row is Held, and an owner that pauses loses it", async (t) => {
    const [old, next] = await sessions(t, 2);
    const commit = await occupy(guard, old, "row", 1);
    await assert.rejects(new PostgresGuard({ wait: 50 }).raise(next, "row", 2), Held);
    await commit();

    const late = await occupy(new PostgresGuard({ longestPause: "1s" }), old, "row", 1);
    await guard.raise(next, "row", 2);
    await assert.rejects(late());
  });

  test("a serializable transaction starts again after the commit it waited for", async (t) => {
    const [old, next, observer] = await sessions(t, 3);
    const commit = await occupy(guard, old, "snapshot", 1);
    const strict = new PostgresGuard({ isolation: "serializable", wait: "1m" });
    const level = (inside) => scalar(inside, "current_setting('transaction_isolation')");
    const waiting = strict.transaction(next, "snapshot", 2, level);
    const blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted";
    await eventually("the wait", async () => (await scalar(observer, blocked)) === "1");
    await commit();
    assert.equal(await waiting, "serializable");
  });

  test("check works only inside a transaction", async (t) => {
    const [db] = await sessions(t, 1);
    await assert.rejects(guard.check(db, "own", 5), InvalidInput);
    await db.query("BEGIN");
    await guard.check(db, "own", 3);
    await assert.rejects(guard.check(db, "own", 2), StaleFence);
    await db.query("ROLLBACK");
  });
});

function poolOf(db) {
  const pool = { totalCount: 1, idleCount: 1 };
  pool.connect = async () => {
    pool.idleCount--;
    return Object.assign(db, { release: () => pool.idleCount++ });
  };
  return pool;
}
