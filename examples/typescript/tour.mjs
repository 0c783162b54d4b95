// Steps, a lease and limits. Start `fencepost dev`, then `node tour.mjs`.
import { randomUUID } from "node:crypto";
import { Client } from "fencepost";

const client = new Client();
// The same content is the same task, so each run of this program has names of its own.
const shop = randomUUID();
let charges = 0;

async function order({ cents }, attempt) {
  // The first attempt records this step's result, and the second replays it.
  const receipt = await attempt.step("charge", (effect) => pay(cents, effect.idempotencyKey), {
    input: cents,
  });
  if (attempt.number === 1) throw new Error("the printer is jammed");

  // One holder at a time, and the broker refuses the writes of any earlier one.
  const book = async (lease) => {
    await lease.put(shop, ((await lease.get(shop)) ?? 0) + cents);
  };
  await attempt.step("book", () => ledger.hold(book, { wait: "30s" }));
  return receipt;
}

// At most 20 payments a second, across every process.
function pay(cents, idempotencyKey) {
  const send = () => {
    charges += 1;
    return `${cents} cents, paid as ${idempotencyKey}`;
  };
  return client.rateLimit("tour/bank", { count: 20, per: "1s" }).run(send, { wait: "30s" });
}

const ledger = client.lease("tour/ledger");
const worker = await client.serve(`tour.order.${shop}`, order, {
  concurrency: 3,
  semaphores: { "tour/printers": 2 },
  onError: (error) => console.log(error.message),
});
const place = (cents) =>
  client.submitAndWait(`tour.order.${shop}`, { cents }, { backoff: ["100ms", "1s"] });
console.log(await Promise.all([100, 250, 650].map(place)));
await worker.shutdown();

console.log(`${charges} charges, ${await ledger.value(shop)} cents booked`);
