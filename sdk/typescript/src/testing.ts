import { type ChildProcess, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { Client } from "./client.js";
import { type Duration, millis } from "./duration.js";
import { FencepostError } from "./errors.js";
import { describe } from "./problem.js";
import { LATE, within } from "./time.js";

export interface DevOptions {
  /** Default: `FENCEPOST_BIN`, or else `fencepost` from `PATH`. */
  binary?: string | undefined;
  /** How long it may take to start. Default: a minute. */
  timeout?: Duration | undefined;
}

/** A running `fencepost dev` with an empty namespace. */
export interface Dev {
  /** The sidecar's URL, as `FENCEPOST_URL` takes it. */
  readonly url: string;
  /** The broker's URL, as `NATS_URL` takes it. */
  readonly natsUrl: string;
  readonly client: Client;
  /** Ends it, and deletes its data. Shut your workers down first. */
  stop(): Promise<void>;
}

const STOP_MS = 10_000;
const LOG_CHARS_MAX = 4096;

/** Starts a throwaway broker and sidecar on free ports. They end with this process at the latest. */
export async function startDev(options: DevOptions = {}): Promise<Dev> {
  const { binary = process.env.FENCEPOST_BIN || "fencepost", timeout = "1m" } = options;
  const timeoutMs = millis("timeout", timeout);
  const folder = mkdtempSync(join(tmpdir(), "fencepost-dev-"));
  const data = join(folder, "data");
  const args = ["dev", "--data", data, "--port", "0", "--listen", "127.0.0.1:0", "--json"];
  // Its temporary files go there too, since it cannot remove them if it is killed.
  const env = { ...cleanEnvironment(), TMPDIR: folder };
  const child = spawn(binary, args, { env, stdio: ["ignore", "pipe", "pipe"] });
  const ended = new Promise<unknown>((resolve) => {
    child.on("error", resolve);
    child.on("exit", resolve);
  });
  const remove = (): void => rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
  const atExit = (): void => {
    child.kill("SIGKILL");
    remove();
  };
  process.on("exit", atExit);
  const stop = async (): Promise<void> => {
    child.kill("SIGTERM");
    if ((await within(STOP_MS, ended)) === LATE) child.kill("SIGKILL");
    await within(STOP_MS, ended);
    process.off("exit", atExit);
    remove();
  };

  try {
    const line = await within(timeoutMs, firstLine(child));
    if (line === LATE) throw new Error(`it was not ready after ${timeoutMs} ms`);
    const { url: natsUrl, sidecar: url } = JSON.parse(line) as { url: string; sidecar?: string };
    if (!url) throw new Error("it has no sidecar, so it is too old");
    for (const handle of [child, child.stdout, child.stderr]) handle.unref();
    return { url, natsUrl, client: new Client({ url, token: "", ca: "" }), stop };
  } catch (cause) {
    await stop();
    const missing = (cause as { code?: string }).code === "ENOENT";
    const why = missing ? "put it on PATH, or set FENCEPOST_BIN to it" : describe(cause);
    throw new FencepostError(`cannot start \`${binary} dev\`: ${why}`, { cause });
  }
}

/** Settings that are meant for a real broker or sidecar must not reach the throwaway one. */
function cleanEnvironment(): Record<string, string | undefined> {
  const findsBroker = /^FENCEPOST_(NATS_SERVER|NATS_MIRROR|CACHE_DIR|NO_DOWNLOAD)$/;
  const kept = ([name]: [string, unknown]): boolean =>
    !/^(NATS|FENCEPOST)_/.test(name) || findsBroker.test(name);
  return Object.fromEntries(Object.entries(process.env).filter(kept));
}

function firstLine(child: ChildProcess): Promise<string> {
  let [output, log] = ["", ""];
  return new Promise((resolve, reject) => {
    child.stdout.setEncoding("utf8").on("data", (text) => {
      if (!output.includes("\n")) output += text;
      if (output.includes("\n")) resolve(output.slice(0, output.indexOf("\n")));
    });
    child.stderr.setEncoding("utf8").on("data", (text) => {
      log = (log + text).slice(-LOG_CHARS_MAX);
    });
    child.on("error", reject);
    child.on("close", (status) => reject(new Error(`it exited with ${status}: ${log.trim()}`)));
  });
}
