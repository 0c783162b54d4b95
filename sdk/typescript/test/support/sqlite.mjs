import { execFileSync, spawn, spawnSync } from "node:child_process";
import { closeSync, openSync, readSync, writeSync } from "node:fs";
import { join } from "node:path";
import { scratch } from "./processes.mjs";

const builtIn = await import("node:sqlite").catch(() => undefined);

export const available = builtIn || spawnSync("python3", ["-c", "import sqlite3"]).status === 0;

export function connect(t, file) {
  const db = builtIn ? new builtIn.DatabaseSync(file) : new PythonSqlite(file);
  t.after(() => db.close());
  return db;
}

const SERVER = `
import json, sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=0)
db.row_factory = sqlite3.Row
with open(sys.argv[2], encoding="utf-8") as requests, open(sys.argv[3], "w") as replies:
    for line in requests:
        try:
            reply = {"rows": [dict(row) for row in db.execute(*json.loads(line))]}
        except sqlite3.Error as error:
            reply = {"error": str(error)}
        print(json.dumps({**reply, "open": db.in_transaction}), file=replies, flush=True)
`;

/** Node 20 has no SQLite, so this calls Python's, synchronously, through two named pipes. */
class PythonSqlite {
  inTransaction = false;

  constructor(file) {
    const folder = scratch();
    const pipes = ["requests", "replies"].map((name) => join(folder, name));
    execFileSync("mkfifo", pipes);
    spawn("python3", ["-c", SERVER, file, ...pipes], { stdio: "inherit" });
    this.requests = openSync(pipes[0], "w");
    this.replies = openSync(pipes[1], "r");
  }

  exec(sql, values = []) {
    writeSync(this.requests, `${JSON.stringify([sql, values])}\n`);
    const buffer = Buffer.alloc(4096);
    const { rows, error, open } = JSON.parse(buffer.subarray(0, readSync(this.replies, buffer)));
    this.inTransaction = open;
    if (error) throw new Error(error);
    return rows;
  }

  prepare(sql) {
    return { get: (...values) => this.exec(sql, values)[0] };
  }

  close() {
    closeSync(this.requests);
    closeSync(this.replies);
  }
}
