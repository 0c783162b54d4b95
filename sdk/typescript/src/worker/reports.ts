import { Rejected, Stale, Unavailable } from "../errors.js";
import { Backoff } from "../http/backoff.js";
import type { Request, Transport } from "../http/transport.js";
import { fromProblem, isBadContent, type Problem } from "../problem.js";
import { badContent, type Verdict, verdictOn } from "../task/verdict.js";
import { body, merge } from "../wire.js";
import { Batcher } from "./batcher.js";

const BATCH_MAX = 256;
/** A longer report goes alone, so that it delays no others. */
const BATCHED_CHARS_MAX = 4096;

export interface Grip {
  id: string;
  fence: number;
}

/** Stores how attempts ended. */
export class Reports {
  readonly #batcher = new Batcher(BATCH_MAX, (reports: string[]) => this.#post(reports));

  constructor(
    private readonly transport: Transport,
    readonly sending: () => Pick<Request, "signal" | "prefer">,
  ) {}

  /** Keeps trying for `patienceMs`. An attempt that no longer counts is no error. */
  async store({ id, fence }: Grip, verdict: Verdict, patienceMs: number): Promise<void> {
    try {
      await this.#persist({ id, fence }, verdict, patienceMs);
    } catch (error) {
      // A result that the subject's schema refuses has ended the attempt.
      if (error instanceof Stale || error instanceof Rejected) return;
      if ("error" in verdict || error instanceof Unavailable) throw error;
      // With no report at all, the sidecar would go on renewing an attempt that has ended.
      const what = "result" in verdict ? "result" : "park" in verdict ? "wait" : "postponement";
      const failure = isBadContent(error) ? badContent(what, error) : error;
      await this.store({ id, fence }, verdictOn(failure), patienceMs);
    }
  }

  async #persist(grip: Grip, verdict: Verdict, patienceMs: number): Promise<void> {
    const [text, backoff] = [body(verdict), new Backoff()];
    const report = merge(body(grip), text);
    for (let alone = report.length > BATCHED_CHARS_MAX; ; ) {
      let problem: Problem | null | undefined;
      try {
        problem = alone ? (await this.#post([report]))[0] : await this.#batcher.add(report);
      } catch (error) {
        // A batch that is refused whole says nothing about this report.
        if (!alone && isBadContent(error)) alone = true;
        else await backoff.pause(error, patienceMs, this.sending().signal);
        continue;
      }
      if (!problem) return;
      await backoff.pause(fromProblem(problem), patienceMs, this.sending().signal);
    }
  }

  async #post(reports: string[]): Promise<(Problem | null)[]> {
    const text = `{"reports":[${reports.join(",")}]}`;
    const request = { ...this.sending(), method: "POST", path: "/v1/reports", body: text } as const;
    return (await this.transport.call<{ problems: (Problem | null)[] }>(request)).problems;
  }
}
