// The driver for the TypeScript SDK. harness/agent.py describes what it is told.

import { existsSync } from "node:fs";
import { createInterface } from "node:readline";
import { Client, GiveUp, Postpone, Review } from "../../typescript/dist/index.js";

const client = new Client();
const mailboxes = [];
const workers = [];

function tag(key, value) {
  const own = this[key];
  if (own instanceof Uint8Array) return { $bytes: Buffer.from(own).toString("base64") };
  if (typeof value === "bigint") return { $bigint: String(value) };
  return value === undefined ? null : value;
}

function untag(_, value) {
  if (value?.$bytes !== undefined) return new Uint8Array(Buffer.from(value.$bytes, "base64"));
  if (value?.$bigint !== undefined) return BigInt(value.$bigint);
  return value?.$float === undefined ? value : Number(value.$float);
}

const say = (message) =>
  new Promise((sent) => process.stdout.write(`${JSON.stringify(message, tag)}\n`, sent));
const rekey = (object, spell) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [spell(key), value]));
const camel = (object) =>
  rekey(object, (key) => key.replace(/_(.)/g, (_, next) => next.toUpperCase()));
const snake = (object) =>
  rekey(object, (key) => key.replace(/[A-Z]/g, (next) => `_${next.toLowerCase()}`));

function describe(error) {
  const classes = [];
  for (let kind = error.constructor; kind; kind = Object.getPrototypeOf(kind))
    classes.push(kind.name);
  return { ...snake(error), classes, message: error.message };
}

async function collect(items) {
  const all = [];
  for await (const item of items) all.push(snake(item));
  return all;
}

async function relay(call, items) {
  for await (const item of items) say({ call, item: item && snake(item) });
}

async function perform(ops, { call, op, args }, given) {
  try {
    say({ call, value: await ops[op](camel(args), call, given) });
  } catch (error) {
    say({ call, error: describe(error) });
    return error;
  }
}

/** Stands in for the user's code: it runs what the suite sends, until told how to end. */
async function block(call, item, given) {
  const mailbox = { commands: [], wake() {} };
  say({ call, item, block: mailboxes.push(mailbox) - 1 });
  for (let failure; ; ) {
    if (mailbox.commands.length === 0)
      await new Promise((wake) => Object.assign(mailbox, { wake }));
    const command = mailbox.commands.shift();
    const { op, args } = command;
    if (op === "return") return args.value;
    if (op === "raise") throw new Error(args.message);
    if (op === "give_up") throw new GiveUp(args.message);
    if (op === "postpone") throw new Postpone(args.delay);
    if (op === "review") return args.reason ? Review.reject(args.reason) : Review.accept();
    if (op === "reraise") throw failure;
    failure = (await perform({ ...clientOps, ...blockOps }, command, given)) ?? failure;
  }
}

async function work(call, { echo, ...options }, start) {
  const handler = (payload, attempt) => {
    const { id, subject, number, fence, event, hop, tick } = attempt;
    const { instructions, inputs, sender, rejection } = attempt;
    const brief = { instructions, inputs, sender, rejection };
    const trace = { traceparent: attempt.traceparent, tracestate: attempt.tracestate };
    const facts = { id, subject, number, fence, event, hop, tick, payload, ...brief, ...trace };
    return echo ? payload : block(call, facts, attempt);
  };
  const worker = await start(handler, options);
  workers.push(worker);
  say({ call, item: "serving" });
  await worker.ended();
}

const hold = (call, lock, wait) =>
  lock.hold((held) => block(call, { fence: held.fence }, held), { wait });

const join = (children, then, need) => (then ? children[then](need) : children.ids);
const checkpoint = (phase, pages) => phase && { phase, outputs: { pages: { value: pages } } };

function inputOf(spelled, attempt) {
  const { name, task, pass_on: held } = spelled;
  // As if it had been to a worker thread and back.
  if (held) return { ...structuredClone(attempt.input(held)), name };
  return task ? client.task(task).asInput(name) : spelled;
}

const taskTerms = ({ inputs, vote, ...others }, attempt) => ({
  ...camel(others),
  inputs: inputs?.map((input) => inputOf(input, attempt)),
  vote: vote && camel(vote),
});

const clientOps = {
  ping() {},
  async submit({ subject, payload, ...options }) {
    const { id, duplicate } = await client.submit(subject, payload, taskTerms(options));
    return { id, duplicate };
  },
  submit_and_wait: ({ subject, payload, ...options }) =>
    client.submitAndWait(subject, payload, taskTerms(options)),
  result: ({ id, ...options }) => client.task(id).result(options),
  status: async ({ id }) => snake(await client.task(id).status()),
  tasks: (filter) => collect(client.tasks(camel(filter))),
  retry_tasks: ({ subject, ...options }) => client.retryTasks(subject, camel(options)),
  cancel_tasks: ({ subject, ...options }) => client.cancelTasks(subject, camel(options)),
  pause: ({ subject, ...options }) => client.pause(subject, options),
  resume: async ({ subject }) => snake(await client.resume(subject)),
  paused: () => client.paused(),
  set_schedule: async ({ name, cron, subject, payload, ...options }) =>
    snake(await client.schedule(name).set(cron, subject, payload, camel(options))),
  schedule: ({ name, method }) => client.schedule(name)[method](),
  schedules: () => collect(client.schedules()),
  async namespace_status() {
    const status = await client.status();
    return { ...status, subjects: status.subjects.map(snake) };
  },
  explain: async ({ id }) => snake(await client.task(id).explain()),
  changes: ({ subject }, call) => relay(call, client.changes(subject)),
  follow: ({ id }, call) => relay(call, client.task(id).follow()),
  cancel: async ({ id }) => snake(await client.task(id).cancel()),
  retry: async ({ id }) => snake(await client.task(id).retry()),
  steps: ({ id }) => collect(client.task(id).steps()),
  settle: async ({ id, name, ...how }) => snake(await client.task(id).settleStep(name, how)),
  run: ({ id }) => client.task(id).run(),
  handoffs: async ({ id }) => (await client.task(id).handoffs()).map(snake),

  result_checked: ({ subject, payload, ...options }, call) =>
    client.resultChecked(subject, payload, (result) => block(call, { result }), taskTerms(options)),
  wait_for_proposal: async ({ id }) => snake(await client.task(id).waitForProposal()),
  accept_proposal: async ({ id, fence }) => snake(await client.task(id).accept(fence)),
  reject_proposal: async ({ id, fence, reason }) =>
    snake(await client.task(id).reject(fence, reason)),
  votes: async ({ id }) => snake(await client.task(id).votes()),
  log: ({ id }) => client.task(id).log(),
  export_log: async ({ id }) => Buffer.from(await client.task(id).exportLog()),
  trace: ({ id }) => client.task(id).trace(),
  retract: ({ id, reason }) => client.task(id).retract(reason),
  trust: async () => snake(await client.trust()),
  agents: () => client.agents(),
  policies: async () => (await client.policies()).map(snake),
  set_aside: (options) => client.setAside(options),

  inbox: () => collect(client.inbox()),
  questions: () => collect(client.questions()),
  question: async ({ id }) => snake(await client.question(id).status()),
  answer_question: async ({ id, answer, by }) =>
    snake(await client.question(id).answer(answer, by)),

  serve: ({ subject, group, ...options }, call) =>
    work(call, options, (...rest) =>
      group ? client.subscribe(subject, group, ...rest) : client.serve(subject, ...rest),
    ),
  async shutdown(options) {
    await Promise.all(workers.map((worker) => worker.shutdown(options)));
  },

  lease: ({ name, wait, ...terms }, call) => hold(call, client.lease(name, terms), wait),
  break_lease: async ({ name }) => (await client.lease(name).break())?.fence,
  follow_lease: ({ name }, call) => relay(call, client.lease(name).follow()),
  semaphore: ({ name, permits, wait, ...terms }, call) =>
    hold(call, client.semaphore(name, permits, terms), wait),
  rate_limit: ({ name, wait, ...rate }) => client.rateLimit(name, rate).acquire({ wait }),
  shared_call: async ({ name, ...terms }, call) =>
    (await client.sharedCall(name, terms).run(() => block(call, {}))).value,

  async publish({ topic, payload, ...options }) {
    const { id, duplicate } = await client.publish(topic, payload, options);
    return { id, duplicate };
  },
  acknowledged: async ({ id }) => (await client.event(id).wait()).acknowledged,
  remove_group: ({ group }) => client.removeGroup(group),

  append: ({ name, value, author, ...options }) =>
    client.sharedLog(name, { author }).append(value, options),
  entries: ({ name }) => collect(client.sharedLog(name).entries()),
  follow_log: ({ name, start }, call) =>
    relay(call, client.sharedLog(name).follow({ from: start })),
  arrive: ({ name, party, value, ...terms }) => client.barrier(name, terms).arrive(party, value),
  await_barrier: ({ name, ...options }) => client.barrier(name).wait(options),
};

/** These act on what the SDK gave to the block: an attempt, an effect or a lease. */
const blockOps = {
  async stall({ until }, call) {
    await say({ call, item: "stalled" });
    while (!existsSync(until)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
  },
  async stopped(_args, _call, { signal }) {
    if (!signal.aborted) await new Promise((told) => signal.addEventListener("abort", told));
    return signal.reason.reason;
  },
  progress: ({ value }, _, attempt) => attempt.progress(value),
  step: ({ name, ...options }, call, attempt) =>
    attempt.step(name, (effect) => block(call, { key: effect.idempotencyKey }, effect), options),
  not_done: (_args, _call, effect) => effect.notDone(),
  async checkpoint(_args, _call, attempt) {
    const saved = await attempt.checkpoint();
    return saved && { phase: saved.phase, pages: saved.outputs.pages.value };
  },
  save_checkpoint: ({ phase, pages }, _, attempt) =>
    attempt.saveCheckpoint(checkpoint(phase, pages)),
  spawn: async ({ name, children, then, need }, _, attempt) =>
    join(
      await attempt.spawn(
        name,
        children.map((child) => taskTerms(child, attempt)),
      ),
      then,
      need,
    ),
  async all_checked({ name, children }, call, attempt) {
    const spawned = await attempt.spawn(
      name,
      children.map((child) => taskTerms(child, attempt)),
    );
    return spawned.allChecked((index, result) => block(call, { index, result }));
  },
  reject_child: async ({ child, reason, then, need }, _, attempt) =>
    join(await attempt.rejectChild(child, reason), then, need),
  call: ({ name, child }, _, attempt) => attempt.call(name, taskTerms(child, attempt)),
  sleep: ({ name, duration }, _, attempt) => attempt.sleep(name, duration),
  async ask({ name, prompt, then, ...options }, _, attempt) {
    const pending = await attempt.ask(name, prompt, options);
    return then ? pending.answer() : pending.id;
  },
  approve: ({ name, prompt, action }, _, attempt) => attempt.approve(name, prompt, action),
  answer: ({ question, answer }, _, attempt) => attempt.answer(question, answer),
  pass_up: ({ question }, _, attempt) => attempt.passUp(question),
  charge: ({ name, unit, amount }, _, attempt) => attempt.charge(name, unit, amount),
  refund: ({ name, amount }, _, attempt) => attempt.refund(name, amount),
  advance: ({ progress }, _, attempt) => attempt.advance(progress),
  hand_off: ({ to, reason, phase, pages }, _, attempt) =>
    attempt.handOff(taskTerms(to, attempt), reason, checkpoint(phase, pages)),
  get: ({ key }, _, lease) => lease.get(key),
  put: ({ key, value }, _, lease) => lease.put(key, value),
};

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line, untag);
  const mailbox = mailboxes[command.block];
  mailbox?.commands.push(command);
  mailbox ? mailbox.wake() : perform(clientOps, command);
}
process.exit();
