// Compiled against the installed package, and never run.

import { type Client, PostgresGuard, Review, TaskFailed } from "fencepost";
import { startDev } from "fencepost/testing";

interface Session {
  query(text: string, values?: unknown[]): Promise<{ rows: { n: number }[] }>;
}
interface Pool extends Session {
  totalCount: number;
  connect(): Promise<Session & { release(): void }>;
  connect(callback: () => void): void;
}

export async function use(session: Session, pool: Pool): Promise<number | string> {
  const client: Client = (await startDev()).client;
  await client.serve("a", (n: number, attempt) => attempt.step("s", () => n * attempt.fence));
  // @ts-expect-error: there is no such option.
  await client.submit("a", 1, { atempts: 1 });
  // @ts-expect-error: a scoped lease releases itself.
  await client.lease("l").hold((lease) => lease.release());
  await client.serve("b", async (_, attempt) => {
    const children = await attempt.spawn<number>("c", [
      { subject: "a", payload: 1 },
      { join: "i" },
    ]);
    const joined = await children.next();
    if (joined.question) return attempt.passUp(joined.question.id);
    // @ts-expect-error: a handoff cannot be shared.
    if (joined.children.length === 0) await attempt.handOff({ join: "i" }, "why");
    return (await children.any()).toFixed();
  });
  await client.serve("c", (_, attempt) => {
    const inputs = [{ ...attempt.input("a"), name: "b" }, client.task("i").asInput("c")];
    const check = async (n: number): Promise<Review> => Review.reject(n.toFixed());
    return client.resultChecked("a", 1, check, { inputs, vote: { tolerating: 1 } });
  });
  // @ts-expect-error: a check gives a verdict.
  await client.resultChecked("a", 1, () => {});
  const count = async (db: Session): Promise<number> => (await db.query("")).rows[0].n;
  await new PostgresGuard().transaction(session, "r", 1, (db) => count(db));
  await new PostgresGuard().transaction(pool, "r", 1n, (db) => count(db));
  try {
    return await client.submitAndWait<number>("a", 1, { timeout: "1s" });
  } catch (error) {
    return error instanceof TaskFailed ? error.reason : 0;
  }
}
