// Children, a budget, an approval and a saga. Start `fencepost dev`, then `node team.mjs`.
import { randomUUID } from "node:crypto";
import { Client, GiveUp } from "fencepost";

const client = new Client();
// The same content is the same task, so each run of this program has subjects of its own.
const team = `team-${randomUUID()}`;

// It runs again from the top after each wait, and its named calls replay.
async function supervise({ topics, room }, attempt) {
  await attempt.step("book", () => `booked ${room}`, {
    undo: { subject: `${team}.release`, payload: room },
  });
  const readers = topics.map((topic) => ({ subject: `${team}.read`, payload: topic }));
  const notes = await (await attempt.spawn("read", readers)).all();
  if (!(await attempt.approve("publish", "Publish these?", notes))) throw new GiveUp("refused");
  return `published ${notes.length} notes`;
}

async function read(topic, attempt) {
  await attempt.charge("model", "tokens", 100);
  return `notes on ${topic}`;
}

// Stands in for a person at `fencepost inbox` and `fencepost answer`.
async function review({ id, run, details }) {
  const { subject } = await client.task(run).status();
  if (subject !== `${team}.report`) return;
  await client.question(id).answer(!details.includes("notes on rumours"), "the editor");
}

let released;
const release = new Promise((resolve) => {
  released = resolve;
});
const workers = await Promise.all([
  client.serve(`${team}.report`, supervise),
  client.serve(`${team}.read`, read, { concurrency: 3 }),
  client.serve(`${team}.release`, ({ input }) => released(input)),
  client.subscribe("fencepost.question", team, review, { onlyNew: true }),
]);
const report = (topics, room) =>
  client.submit(`${team}.report`, { topics, room }, { budget: { tokens: 1000 } });

const good = await report(["tides", "moons", "storms"], "the first room");
const result = await good.result();
const { spent } = (await good.run()).budget.tokens;

// This one is refused, so its step is undone.
await report(["rumours"], "the second room");
console.log(`${result} for ${spent} tokens; released ${await release}`);

await Promise.all(workers.map((worker) => worker.shutdown()));
await client.removeGroup(team);
