// How a handler is left without being unwound. JavaScript has no exception that a `catch` would
// let pass, so a call that must wait never settles, and the handler is left to be collected.

import { AsyncLocalStorage } from "node:async_hooks";
import { setImmediate } from "node:timers/promises";
import { InvalidInput, MustWait, Stopped } from "../errors.js";
import { onAbort } from "../time.js";

/** How an attempt ends while its handler has not. A handoff is stored already. */
export type Leaving = { park: string } | "handed off";

interface Place {
  parking: Parking;
  /** What the code is inside of that must not be left half done, if anything. */
  inside(): string | undefined;
}

const places = new AsyncLocalStorage<Place>();
const SUSPENDED = Symbol("suspended");

/** Each is new, since a shared promise would keep all who await it alive. */
const never = (): Promise<never> => new Promise(() => {});

/** The calls and scoped blocks of one attempt's handler. */
export class Parking {
  #underWay = 0;
  #leaving: Leaving | undefined;
  /** Set once it is leaving and nothing is under way. No call starts after that. */
  #closed = false;
  #over = false;
  #leave = (_: Leaving): void => {};
  #idle = (): void => {};
  #handingOff: Promise<void> | undefined;
  readonly #drops = new Set<() => unknown>();

  constructor(private readonly stop: AbortSignal) {}

  /** What `handler` gives, unless it is left first. */
  run<T>(handler: () => Promise<T>): Promise<T | Leaving> {
    return new Promise<T | Leaving>((resolve, reject) => {
      this.#leave = resolve;
      places.run({ parking: this, inside: () => undefined }, handler).then(resolve, reject);
    }).finally(() => {
      this.#over = true;
    });
  }

  /** Whether some of the handler's code will never go on. */
  get suspended(): boolean {
    return this.#leaving !== undefined;
  }

  /** Gives back what its scoped blocks hold, since their `finally` may never run. */
  async release(): Promise<void> {
    await Promise.allSettled([...this.#drops].map((drop) => drop()));
  }

  /** Runs work that parking waits for. Once the task has parked, it does not start. */
  async track<T>(work: () => Promise<T>): Promise<T> {
    while (this.#handingOff && !this.#inside()) await this.#handingOff;
    return this.#closed ? this.#refuse() : this.#count(work);
  }

  /** Makes a call that parks the task if it must wait. */
  async call<T>(request: () => Promise<T>): Promise<T> {
    const answer = await this.track(() => this.#ask(request));
    return answer === SUSPENDED ? this.#suspend() : answer;
  }

  /** Hands off once all that is under way has ended. If that is refused, the handler goes on. */
  async handOff(request: () => Promise<unknown>): Promise<never> {
    this.#forbid("hand off");
    while (this.#handingOff) await this.#handingOff;
    const handing = async (): Promise<void> => {
      if (this.#underWay > 0) await new Promise<void>((idle) => (this.#idle = idle));
      if (this.#closed) return;
      await this.#count(async () => {
        if ((await this.#ask(request)) !== SUSPENDED) this.#leaving = "handed off";
      });
    };
    const handed = handing().finally(() => {
      this.#handingOff = undefined;
    });
    this.#handingOff = handed.catch(() => {});
    await handed;
    return this.#suspend();
  }

  /** Runs code that must not be left half done: parking waits for it, and it may not wait. */
  static async whole<T>(what: string, work: () => T | PromiseLike<T>): Promise<T> {
    const outer = places.getStore();
    if (!outer) return work();
    let running = true;
    const place = { parking: outer.parking, inside: () => (running ? what : outer.inside()) };
    try {
      return await outer.parking.#count(async () => places.run(place, work));
    } finally {
      running = false;
    }
  }

  /** Runs `block` with what `acquire` gives. If the handler is left meanwhile, `drop` gets that. */
  static async scoped<H, T>(
    acquire: () => Promise<H>,
    block: (held: H) => Promise<T>,
    drop: (held: H) => unknown,
  ): Promise<T> {
    const parking = places.getStore()?.parking;
    if (!parking) return block(await acquire());
    let [held, left]: [H | undefined, boolean] = [undefined, false];
    const leave = (): unknown => {
      left = true;
      parking.#drops.delete(leave);
      return held && drop(held);
    };
    parking.#drops.add(leave);
    try {
      held = await acquire();
      if (!left) return await block(held);
      await drop(held);
      return never();
    } finally {
      parking.#drops.delete(leave);
    }
  }

  async #count<T>(work: () => Promise<T>): Promise<T> {
    this.#underWay += 1;
    try {
      return await work();
    } finally {
      this.#underWay -= 1;
      if (this.#underWay === 0) this.#rest();
    }
  }

  #rest(): void {
    this.#idle();
    const leaving = this.#leaving;
    if (!leaving || this.#closed) return;
    this.#closed = true;
    // If the last step's result or error ends the handler at once, that stands.
    void setImmediate().then(() => this.#leave(leaving));
  }

  async #ask<T>(request: () => Promise<T>): Promise<T | typeof SUSPENDED> {
    try {
      return await request();
    } catch (error) {
      if (!(error instanceof MustWait) || this.#over) throw error;
      this.#forbid("wait");
      this.stop.throwIfAborted();
      this.#leaving ??= { park: error.wait };
      return SUSPENDED;
    }
  }

  /** Never settles, unless the attempt is stopped while it still waits for a step to end. */
  #suspend(): Promise<never> {
    if (this.#closed) return never();
    return new Promise((_, reject) => {
      onAbort(this.stop, () => {
        if (this.#closed) return;
        this.#leaving = undefined;
        reject(this.stop.reason);
      });
    });
  }

  /** Ends another branch of a handler that has been left, and gives back what it took since. */
  #refuse(): Promise<never> {
    if (this.#inside()) throw new Stopped("the attempt was stopped", "parked");
    void this.release();
    return never();
  }

  #inside(): string | undefined {
    const place = places.getStore();
    return place?.parking === this ? place.inside() : undefined;
  }

  #forbid(act: string): void {
    const what = this.#inside();
    if (what) throw new InvalidInput(`a task cannot ${act} inside ${what}; do so before or after`);
  }
}
