// A person's side of questions, approvals and escalations.

import type { Transport } from "../http/transport.js";
import { encode } from "../json/encode.js";
import { body, segment } from "../wire.js";
import type { Question } from "./types.js";

/** A question, by its id. */
export class QuestionHandle {
  readonly id: string;
  readonly #transport: Transport;
  readonly #path: string;

  /** @internal */
  constructor(transport: Transport, id: string) {
    this.id = id;
    this.#transport = transport;
    this.#path = `/v1/questions/${segment("a question's id", id)}`;
  }

  /** The question as it stands. */
  status(): Promise<Question> {
    return this.#transport.call({ method: "GET", path: this.#path });
  }

  /** Answers as the person named `by`. A question that is closed throws `WrongState`. */
  async answer(answer: unknown, by: string): Promise<Question> {
    const spell = (value: unknown): string => encode("answer", value ?? null);
    const given = spell(answer);
    const inDoubt = async (): Promise<Question | undefined> => {
      const now = await this.status();
      return now.answeredBy === by && spell(now.answer) === given ? now : undefined;
    };
    const path = `${this.#path}/answer`;
    return this.#transport.call({ method: "POST", path, body: body({ answer, by }), inDoubt });
  }
}
