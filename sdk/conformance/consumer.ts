// A user's program, which test_packages.py type-checks against the installed package.

import { type Attempt, Client, type Task, TaskFailed } from "fencepost";
import { startDev } from "fencepost/testing";

const client = new Client((await startDev()).url);

await client.serve("order", async (cents: number, attempt: Attempt) => {
  const receipt: string = await attempt.step("charge", (effect) => effect.idempotencyKey);
  return client.lease("ledger").hold((lease) => `${receipt} ${cents} ${lease.fence}`);
});

const order = await client.submit<string>("order", 500, { deadline: "1h" });
try {
  const task: Task<string> = await order.wait();
  console.log(task.submittedAt.getTime(), (await order.result()).length);
} catch (error) {
  if (error instanceof TaskFailed) console.log(error.taskId);
}

// Types that had decayed to `any` would let these pass.
// @ts-expect-error: the result is a string.
export const count: number = await order.result();
// @ts-expect-error: there is no such option.
await client.submit("order", 500, { retries: 3 });
