import type { Endpoint } from "../http/endpoint.js";
import type { Reply, ServerEvent } from "../http/reply.js";
import { openEvents } from "../http/streams.js";
import type { Request, Transport } from "../http/transport.js";
import { onAbort, sharedController } from "../time.js";
import { Batcher } from "./batcher.js";
import type { Grip } from "./reports.js";

const TAKE_MAX = 1000;

/** A worker's open stream to one sidecar, which renews its leases until the stream is closed. */
export class Attachment {
  readonly #left = sharedController();
  /** Resolves once the worker has left it. */
  readonly left = new Promise<void>((resolve) => onAbort(this.#left.signal, resolve));
  readonly #takes = new Batcher(TAKE_MAX, async (tasks: Grip[]) => {
    return (await this.#post<{ taken: boolean[] }>("take", JSON.stringify({ tasks }))).taken;
  });

  private constructor(
    private readonly transport: Transport,
    private readonly reply: Reply,
    private readonly worker: string,
    readonly events: AsyncIterable<ServerEvent>,
  ) {}

  static async open(
    transport: Transport,
    request: Pick<Request, "body" | "signal" | "patienceMs" | "closeLater">,
  ): Promise<Attachment> {
    const { reply, first, events } = await openEvents(transport, {
      ...request,
      path: "/v1/workers",
    });
    return new Attachment(transport, reply, (first.data as { worker: string }).worker, events);
  }

  get endpoint(): Endpoint {
    return this.reply.endpoint;
  }

  get isLeft(): boolean {
    return this.#left.signal.aborted;
  }

  /** Whether the offer is ours to start, or `undefined` if the sidecar cannot say. */
  take({ id, fence }: Grip): Promise<boolean | undefined> {
    return this.#takes.add({ id, fence }).catch(() => undefined);
  }

  /** Asks for no more offers. If that fails the stream ends too, and the next one is drained. */
  drain(): void {
    this.#post("drain", "{}").catch(() => {});
  }

  /** Stops asking this sidecar anything, but keeps the stream open. */
  leave(): void {
    this.#left.abort();
  }

  close(): void {
    this.leave();
    this.reply.close();
  }

  #post<T>(verb: string, body: string): Promise<T> {
    const path = `/v1/workers/${encodeURIComponent(this.worker)}/${verb}`;
    const here = { prefer: this.endpoint, pinned: true, signal: this.#left.signal };
    return this.transport.call({ ...here, method: "POST", path, body });
  }
}
