import { Buffer } from "node:buffer";
import { TooLarge } from "../errors.js";
import type { Request, Transport } from "../http/transport.js";
import { encode } from "../json/encode.js";
import { body } from "../wire.js";
import type { Grip } from "./reports.js";

/** The sidecar's limit. It is checked here too, because nobody waits for the sidecar's answer. */
const BYTES_MAX = 8192;

/** Sends an attempt's latest progress, one request at a time. */
export class Progress {
  /** Resolves once every report so far has been sent, or given up. */
  sent: Promise<void> = Promise.resolve();
  #next: string | undefined;

  constructor(
    private readonly transport: Transport,
    private readonly grip: Grip,
    private readonly sending: () => Pick<Request, "signal" | "prefer">,
  ) {}

  report(progress: unknown): Promise<void> {
    const raw = progress instanceof Uint8Array;
    const bytes = raw ? progress.length : Buffer.byteLength(encode("progress", progress ?? null));
    if (bytes > BYTES_MAX) {
      throw new TooLarge(`a progress report has at most ${BYTES_MAX} bytes, not ${bytes}`);
    }
    if (this.#next === undefined) this.sent = this.sent.then(() => this.#send());
    this.#next = body({ fence: this.grip.fence, progress });
    return this.sent;
  }

  async #send(): Promise<void> {
    const [path, text = ""] = [`/v1/tasks/${this.grip.id}/heartbeat`, this.#next];
    this.#next = undefined;
    const request = { ...this.sending(), method: "POST", path, body: text } as const;
    // Progress is advisory, and the worker's stream tells of an attempt that is over.
    await this.transport.call({ ...request, patienceMs: 1000 }).catch(() => {});
  }
}
