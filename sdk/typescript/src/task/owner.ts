import { InvalidInput } from "../errors.js";
import type { Transport } from "../http/transport.js";
import { Turns } from "../turns.js";
import type { Checkpoint } from "../types.js";
import { type Route, readCheckpoint, writeCheckpoint } from "./checkpoint.js";
import { type Effect, runStep, type StepOptions } from "./step.js";

/** Steps and checkpoints, written under an attempt's fence. */
export class Owner {
  /** The task's id. It is the same in every attempt. */
  readonly id: string;
  /** Above that of every earlier attempt on this task. */
  readonly fence: number;
  readonly #transport: Transport;
  readonly #route: Route;
  #steps: Turns<string> | undefined;

  /** @internal */
  constructor(transport: Transport, id: string, fence: number, sending?: Omit<Route, "path">) {
    this.id = id;
    this.fence = fence;
    this.#transport = transport;
    this.#route = { ...sending, path: `/v1/tasks/${encodeURIComponent(id)}` };
  }

  /**
   * Returns the recorded result, or else runs `effect` and records what it returns. Of concurrent
   * calls with one name, one runs the effect and the others wait for it.
   */
  async step<T>(
    name: string,
    effect: (effect: Effect) => T | PromiseLike<T>,
    options: StepOptions = {},
  ): Promise<T> {
    if (typeof effect !== "function") throw new InvalidInput("a step's effect must be a function");
    this.#steps ??= new Turns();
    return this.#steps.take(name, "the step", this.#route.patienceMs ?? Infinity, () =>
      runStep(this.#transport, this.#route, this.fence, name, effect, options),
    );
  }

  checkpoint(): Promise<Checkpoint | undefined> {
    return readCheckpoint(this.#transport, this.#route);
  }

  /** Replaces the task's checkpoint, whole. */
  saveCheckpoint(checkpoint: Checkpoint): Promise<void> {
    return writeCheckpoint(this.#transport, this.#route, checkpoint, this.fence);
  }
}
