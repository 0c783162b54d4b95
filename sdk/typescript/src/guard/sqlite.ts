import type { Duration } from "../duration.js";
import { InvalidInput } from "../errors.js";
import { busy, checkRow, type Fence, sqlTimeout, validate } from "./fence.js";

/** A synchronous connection, such as node:sqlite's `DatabaseSync` or better-sqlite3's `Database`. */
export interface SqliteConnection {
  exec(sql: string): unknown;
  prepare(sql: string): { get(...values: string[]): unknown };
  readonly inTransaction?: boolean;
  readonly isTransaction?: boolean;
}

export interface SqliteGuardOptions {
  /** How long to wait for the write lock. It becomes the connection's busy timeout. Default: 10 s. */
  wait?: Duration | undefined;
}

const INSTALL =
  "CREATE TABLE IF NOT EXISTS fencepost_fences (resource TEXT PRIMARY KEY, fence INTEGER NOT NULL)";

const RAISE = `INSERT INTO fencepost_fences (resource, fence) VALUES (?, CAST(? AS INTEGER))
ON CONFLICT (resource) DO UPDATE SET fence = max(fence, excluded.fence)
RETURNING CAST(fence AS TEXT)`;

const NOT_SYNCHRONOUS = "a SQLite transaction cannot await: do that before it, or after it";

/**
 * Checks a fence inside a SQLite transaction that holds the write lock. It creates its table when
 * needed. Its methods block, as the drivers' do.
 */
export class SqliteGuard {
  readonly #waitMs: number;

  constructor({ wait = "10s" }: SqliteGuardOptions = {}) {
    this.#waitMs = sqlTimeout("wait", wait);
  }

  /** Runs `block`, which must be synchronous, in a transaction in which the fence has passed. */
  transaction<C extends SqliteConnection, T>(
    db: C,
    resource: string,
    fence: Fence,
    block: (connection: C) => T,
  ): T {
    validate(resource, fence);
    // What came after its first await would run outside the transaction, unguarded.
    if (block.constructor.name === "AsyncFunction") throw new InvalidInput(NOT_SYNCHRONOUS);
    db.exec(`PRAGMA busy_timeout = ${this.#waitMs}`);
    this.#locking(resource, () => db.exec("BEGIN IMMEDIATE"));
    try {
      this.check(db, resource, fence);
      const result = block(db);
      if (result instanceof Promise) throw new InvalidInput(NOT_SYNCHRONOUS);
      this.#locking(resource, () => db.exec("COMMIT"));
      return result;
    } catch (error) {
      try {
        db.exec("ROLLBACK");
      } catch {
        // Some errors have rolled back already.
      }
      throw error;
    }
  }

  /** Checks the fence in a transaction of yours, before its first read. Roll back on any error. */
  check(db: SqliteConnection, resource: string, fence: Fence): void {
    validate(resource, fence);
    if ((db.inTransaction ?? db.isTransaction) === false) {
      throw new InvalidInput("check needs a connection that is in a transaction");
    }
    const row = this.#locking(resource, () => {
      db.exec(INSTALL);
      return db.prepare(RAISE).get(resource, `${fence}`);
    });
    checkRow(resource, fence, row);
  }

  /** Shuts out every lower fence for good. Call it before you read outside a guarded transaction. */
  raise(db: SqliteConnection, resource: string, fence: Fence): void {
    this.transaction(db, resource, fence, () => {});
  }

  #locking<T>(resource: string, statement: () => T): T {
    try {
      return statement();
    } catch (error) {
      // Drivers name the code differently, but all pass on SQLite's own words.
      const locked = error instanceof Error && error.message.includes("database is locked");
      throw locked ? busy(resource, this.#waitMs, error) : error;
    }
  }
}
