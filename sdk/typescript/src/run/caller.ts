import { WrongState } from "../errors.js";
import type { Request, Transport } from "../http/transport.js";
import type { Route } from "../task/checkpoint.js";
import { body } from "../wire.js";
import type { Parking } from "./parking.js";

/** Sends an attempt's calls under its fence. With no `parking`, one that must wait throws. */
export class Caller {
  constructor(
    readonly transport: Transport,
    readonly route: Route,
    readonly fence: number,
    private readonly parking?: Parking,
  ) {}

  request(path: string, fields: object): Request {
    const text = body({ ...fields, fence: this.fence });
    return { ...this.route, method: "POST", path: `${this.route.path}/${path}`, body: text };
  }

  post<T>(path: string, fields: object, slowMs = 0): Promise<T> {
    const request = { ...this.request(path, fields), slowMs };
    const send = (): Promise<T> => this.transport.call(request);
    return this.parking ? this.parking.call(send) : send();
  }

  /** Answers a question or passes it on. After a lost reply, it is no error that it has gone. */
  async dispose(path: string, fields: object): Promise<void> {
    const request = this.request(path, fields);
    await this.track(() => this.transport.remove(request, WrongState));
  }

  track<T>(work: () => Promise<T>): Promise<T> {
    return this.parking ? this.parking.track(work) : work();
  }
}
