import { setImmediate } from "node:timers/promises";

interface Waiting<I, O> {
  item: I;
  resolve(answer: O): void;
  reject(error: unknown): void;
}

/** Sends together whatever piled up while the last request was out. A lone item never waits. */
export class Batcher<I, O> {
  readonly #queue: Waiting<I, O>[] = [];
  #sending = false;

  constructor(
    private readonly most: number,
    private readonly send: (items: I[]) => Promise<O[]>,
  ) {}

  add(item: I): Promise<O> {
    return new Promise((resolve, reject) => {
      this.#queue.push({ item, resolve, reject });
      if (!this.#sending) void this.#flush();
    });
  }

  async #flush(): Promise<void> {
    this.#sending = true;
    while (this.#queue.length > 0) {
      // Lets the rest of this turn of the event loop join in.
      await setImmediate();
      const batch = this.#queue.splice(0, this.most);
      try {
        const answers = await this.send(batch.map(({ item }) => item));
        for (const [index, { resolve }] of batch.entries()) resolve(answers[index] as O);
      } catch (error) {
        for (const { reject } of batch) reject(error);
      }
    }
    this.#sending = false;
  }
}
