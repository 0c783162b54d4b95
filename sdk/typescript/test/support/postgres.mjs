import { execFileSync, spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { chownSync, existsSync, readdirSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { eventually, freePort, run, scratch } from "./processes.mjs";

const DEBIAN = "/usr/lib/postgresql";

/** The folder of PostgreSQL's programs, if it is installed. */
export const bin = [
  ...(existsSync(DEBIAN) ? readdirSync(DEBIAN).map((version) => join(DEBIAN, version, "bin")) : []),
  ...process.env.PATH.split(delimiter),
].find((folder) => ["initdb", "postgres", "psql"].every((name) => existsSync(join(folder, name))));

/** node-postgres, if `require` finds it. Otherwise the tests drive psql. */
export const pg = (() => {
  try {
    return createRequire(import.meta.url)("pg");
  } catch {
    return undefined;
  }
})();

export async function startPostgres() {
  const [data, port] = [join(scratch(), "data"), await freePort()];
  const options = { cwd: dirname(data), stdio: "ignore" };
  // PostgreSQL refuses to run as root.
  if (process.getuid() === 0) {
    [options.uid, options.gid] = ["-u", "-g"].map((id) =>
      Number(execFileSync("id", [id, "nobody"])),
    );
    chownSync(options.cwd, options.uid, options.gid);
  }
  await run(join(bin, "initdb"), ["-D", data, "-U", "test", "-A", "trust", "-N"], options);
  const flags = ["-D", data, "-F", "-h", "127.0.0.1", "-k", "", "-p", port];
  const server = spawn(join(bin, "postgres"), flags, options);
  const url = `postgresql://test@127.0.0.1:${port}/postgres`;
  const ask = () => run(join(bin, "psql"), ["-Xc", "SELECT", url]).catch(() => false);
  await eventually("PostgreSQL", ask);
  return {
    url,
    async connect(t) {
      const session = pg ? new pg.Client(url) : new Psql(url);
      session.on("error", () => {});
      await session.connect?.();
      t.after(() => session.end());
      return session;
    },
    async stop() {
      server.kill("SIGINT");
      await once(server, "exit");
    },
  };
}

/** As much of node-postgres's `Client` as the tests use. A row has one column, `value`. */
class Psql extends EventEmitter {
  constructor(url) {
    super();
    this.child = spawn(join(bin, "psql"), ["-XA", url], { stdio: ["pipe", "pipe", "ignore"] });
    this.child.stdin.on("error", () => {});
    this.lines = createInterface(this.child.stdout)[Symbol.asyncIterator]();
  }

  async query(text, values = []) {
    const literal = (value) => (Buffer.isBuffer(value) ? `\\x${value.toString("hex")}` : value);
    const sql = text.replace(/\$(\d)/g, (_, n) => `'${literal(values[n - 1])}'`);
    this.child.stdin.write(`${sql.replaceAll(";", "\\;")};\n\\echo done :SQLSTATE\n`);
    for (const lines = []; ; ) {
      const { value: line, done } = await this.lines.next();
      if (done) throw new Error("the session has ended");
      const code = /^done (\w+)$/.exec(line)?.[1];
      if (code === undefined) lines.push(line);
      else if (code !== "00000") throw Object.assign(new Error(`SQLSTATE ${code}`), { code });
      else {
        const rows = lines.slice(
          1,
          Math.max(
            1,
            lines.findIndex((text) => /^\(\d+ rows?\)/.test(text)),
          ),
        );
        return { rows: rows.map((value) => ({ value })), command: lines.at(-1) };
      }
    }
  }

  end() {
    this.child.kill();
  }
}
