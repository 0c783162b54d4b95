import { Buffer } from "node:buffer";
import type { Duration } from "../duration.js";
import { FencepostError, InvalidInput } from "../errors.js";
import { Parking } from "../run/parking.js";
import { LATE, within } from "../time.js";
import { Turns } from "../turns.js";
import { busy, checkRow, type Fence, sqlTimeout, validate } from "./fence.js";

/** One session, such as node-postgres's `Client`. Errors have the SQLSTATE as their `code`. */
export interface PostgresConnection {
  query(text: string, values?: unknown[]): Promise<{ rows: unknown[]; command?: string }>;
  on?(event: "error", listener: (error: Error) => void): unknown;
  off?(event: "error", listener: (error: Error) => void): unknown;
}

/** Such as node-postgres's `Pool`. */
export interface PostgresPool<C extends PostgresConnection = PostgresConnection> {
  readonly totalCount: number;
  connect(): Promise<C & { release(broken?: boolean): void }>;
}

export interface PostgresGuardOptions {
  /** How long to wait for a lock before failing as `Held`. Default: 10 s. */
  wait?: Duration | undefined;
  /** How long a transaction may sit idle before the server ends its session. Default: 5 s. */
  longestPause?: Duration | undefined;
  /** Default: the session's. */
  isolation?: (typeof LEVELS)[number] | undefined;
}

const LEVELS = ["read committed", "repeatable read", "serializable"] as const;
const TABLE = "fencepost_fences";

/** `IF NOT EXISTS` alone fails when two sessions run it at once. */
const INSTALL = `SELECT pg_advisory_xact_lock(7378424937699110771);
CREATE TABLE IF NOT EXISTS ${TABLE} (resource bytea PRIMARY KEY, fence bigint NOT NULL)`;

/** It always writes, so the row stays locked until the transaction ends. */
const RAISE = `INSERT INTO ${TABLE} AS seen (resource, fence) VALUES ($1, $2)
ON CONFLICT (resource) DO UPDATE SET fence = GREATEST(seen.fence, excluded.fence)
RETURNING fence::text`;

/** How much longer than a lock wait the server may take to answer. */
const GRACE_MS = 10_000;

/** Handlers that share a connection would otherwise run inside each other's transactions. */
const sessions = new Turns<PostgresConnection>();

/** Checks a fence inside a PostgreSQL transaction, and keeps its row locked until the commit. */
export class PostgresGuard {
  readonly #waitMs: number;
  readonly #begin: string;
  readonly #timeouts: string;

  constructor({ wait = "10s", longestPause = "5s", isolation }: PostgresGuardOptions = {}) {
    if (isolation !== undefined && !LEVELS.includes(isolation)) {
      throw new InvalidInput(`isolation is one of ${LEVELS.join(", ")}, not ${isolation}`);
    }
    const pauseMs = sqlTimeout("longestPause", longestPause);
    this.#waitMs = sqlTimeout("wait", wait);
    this.#begin = isolation ? `BEGIN ISOLATION LEVEL ${isolation}` : "BEGIN";
    this.#timeouts = `SET LOCAL lock_timeout = ${this.#waitMs};
      SET LOCAL idle_in_transaction_session_timeout = ${pauseMs};
      SET LOCAL tcp_user_timeout = ${pauseMs}`;
  }

  /** Creates the table `fencepost_fences` if it is missing. Many sessions may do so at once. */
  async install(db: PostgresConnection | PostgresPool): Promise<void> {
    await this.#transact(db, (session) =>
      this.#query(session, TABLE, `${this.#timeouts}; ${INSTALL}`),
    );
  }

  /** Runs `block` in a transaction in which the fence has passed. It rolls back on any error. */
  async transaction<C extends PostgresConnection, T>(
    db: PostgresPool<C> | C,
    resource: string,
    fence: Fence,
    block: (connection: C) => T | PromiseLike<T>,
  ): Promise<T> {
    validate(resource, fence);
    const guarded = async (session: C): Promise<T> => {
      for (const end = performance.now() + this.#waitMs; ; ) {
        try {
          await this.#lockRow(session, resource, fence);
          break;
        } catch (error) {
          // Above READ COMMITTED, a commit that we waited for outdates our snapshot.
          if (sqlState(error) !== "40001") throw error;
          if (performance.now() > end) throw busy(resource, this.#waitMs, error);
          // After an error, `ROLLBACK AND CHAIN` would forget the isolation level.
          await this.#query(session, resource, `ROLLBACK; ${this.#begin}`);
        }
      }
      return block(session);
    };
    return Parking.whole("a guarded transaction", () => this.#transact(db, guarded));
  }

  /** Checks the fence in a transaction of yours, before its first read. Roll back on any error. */
  async check(connection: PostgresConnection, resource: string, fence: Fence): Promise<void> {
    validate(resource, fence);
    // Only a transaction can have a savepoint. Outside one, the row would not stay locked.
    await this.#query(connection, resource, "SAVEPOINT fencepost; RELEASE fencepost");
    await this.#lockRow(connection, resource, fence);
  }

  /** Shuts out every lower fence for good. Call it before you read outside a guarded transaction. */
  raise(db: PostgresConnection | PostgresPool, resource: string, fence: Fence): Promise<void> {
    return this.transaction(db, resource, fence, () => {});
  }

  async #transact<C extends PostgresConnection, T>(
    db: PostgresPool<C> | C,
    work: (session: C) => Promise<T>,
  ): Promise<T> {
    if (!("totalCount" in db)) {
      return sessions.take(db, "the connection", this.#waitMs, () => this.#commit(db, work));
    }
    const session = await db.connect();
    let broken = false;
    try {
      return await this.#commit(session, work, () => {
        broken = true;
      });
    } finally {
      session.release(broken);
    }
  }

  async #commit<C extends PostgresConnection, T>(
    session: C,
    work: (session: C) => Promise<T>,
    onBroken = (): void => {},
  ): Promise<T> {
    // The server ends a session that pauses too long, and with no listener that ends the process.
    session.on?.("error", onBroken);
    try {
      await this.#query(session, TABLE, this.#begin);
      const result = await work(session);
      const { command } = await this.#query(session, TABLE, "COMMIT");
      if (command !== "ROLLBACK") return result;
      throw new FencepostError("the transaction was rolled back, because a statement in it failed");
    } catch (error) {
      await this.#query(session, TABLE, "ROLLBACK").catch(onBroken);
      throw error;
    } finally {
      session.off?.("error", onBroken);
    }
  }

  async #lockRow(session: PostgresConnection, resource: string, fence: Fence): Promise<void> {
    await this.#query(session, resource, this.#timeouts);
    const { rows } = await this.#query(session, resource, RAISE, [
      Buffer.from(resource),
      `${fence}`,
    ]);
    checkRow(resource, fence, rows[0]);
  }

  async #query(
    session: PostgresConnection,
    resource: string,
    text: string,
    values?: unknown[],
  ): ReturnType<PostgresConnection["query"]> {
    const answer = await within(this.#waitMs + GRACE_MS, session.query(text, values)).catch(
      (cause) => {
        throw this.#explain(resource, cause);
      },
    );
    if (answer === LATE) throw new FencepostError("PostgreSQL is silent");
    return answer;
  }

  #explain(resource: string, cause: unknown): unknown {
    switch (sqlState(cause)) {
      case "55P03":
        return busy(resource, this.#waitMs, cause);
      case "42P01":
        return new FencepostError(`there is no table ${TABLE}: call install first`, { cause });
      case "25P01":
        return new InvalidInput("check needs a connection that is in a transaction", { cause });
      default:
        return cause;
    }
  }
}

function sqlState(error: unknown): unknown {
  return (error as { code?: unknown } | undefined)?.code;
}
