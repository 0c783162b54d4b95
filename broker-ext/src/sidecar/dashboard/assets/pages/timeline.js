// All that has happened to one task, in order.

import { content } from "../content.js";
import { h } from "../dom.js";
import { clock, span, words } from "../format.js";
import { taskLink } from "../parts.js";
import { outcome } from "../question.js";

/** @typedef {import("../dom.js").Child} Child */
/** @typedef {{key: string, at: string, tone: string, title: Child, detail?: Child}} Moment */

/** @type {Record<string, string>} */
const CAUSES = {
  error: "failed",
  gave_up: "gave up",
  timed_out: "timed out",
  lease_lost: "lost its lease",
  rejected: "was rejected",
};
/** @type {Record<string, string>} */
const STEP_TONES = { done: "succeeded", running: "running", unknown: "failed" };

/** @type {(from: string, to: string) => string} */
const between = (from, to) => span((Date.parse(to) - Date.parse(from)) / 1000);
/** @param {string | undefined} text */
const quoted = (text) => text && h("p.quote", null, text);
/** @param {string | undefined} name */
const named = (name) => h("bdi", null, name);

/** @param {TaskPage} page */
export function timeline({ task, steps, questions, handoffs }) {
  /** @type {Moment[]} */
  const moments = [{ key: "submitted", at: task.submitted_at, tone: "queued", title: "Submitted" }];
  for (const { attempt, holder, started_at, ended_at, cause, reason } of task.history) {
    const how = `Attempt ${attempt} ${CAUSES[cause] ?? cause} after ${between(started_at, ended_at)}`;
    const title = [how, " on ", named(holder)];
    moments.push({
      key: `attempt ${ended_at}`,
      at: ended_at,
      tone: "failed",
      title,
      detail: quoted(reason),
    });
  }
  for (const step of steps) moments.push(stepMoment(step));
  for (const question of questions) {
    const { id, kind, asked_at, closed_at, prompt } = question;
    const title = h("a", { href: `#/tasks/${encodeURIComponent(id)}` }, `${words(kind)} raised`);
    moments.push({ key: id, at: asked_at, tone: "waiting", title, detail: quoted(prompt) });
    if (closed_at) {
      const title = `${words(kind)} closed after ${between(asked_at, closed_at)}`;
      moments.push({
        key: `${id} closed`,
        at: closed_at,
        tone: "queued",
        title,
        detail: quoted(outcome(question)),
      });
    }
  }
  for (const { from, to, reason, offered_at, claimed_at } of handoffs) {
    const claim = claimed_at
      ? `, claimed after ${between(offered_at, claimed_at)}`
      : ", not yet claimed";
    const title = ["Handoff from ", taskLink(from), " to ", taskLink(to), claim];
    moments.push({ key: to, at: offered_at, tone: "running", title, detail: quoted(reason) });
  }
  moments.push(...present(task));
  // A running task's state is as old as its last renewal, but it is what goes on now.
  /** @param {Moment} moment */
  const rank = ({ key, at }) => (key === "present" && task.state === "running" ? "~" : at);
  moments.sort((a, b) => (rank(a) < rank(b) ? -1 : Number(rank(a) > rank(b))));

  const items = moments.map(({ key, at, tone, title, detail }) => {
    const when = h("time", { datetime: at, title: new Date(at).toString() }, clock(at));
    const offset = key !== "submitted" && `+${between(task.submitted_at, at)}`;
    return h(
      "li",
      { key, class: tone },
      when,
      h("div", null, h("p", null, title), detail),
      h("span.faint", null, offset),
    );
  });
  return h("ol.timeline", null, items);
}

/**
 * @param {Step} step
 * @returns {Moment}
 */
function stepMoment({ name, state, runs, started_at, updated_at, idempotency_key, error, result }) {
  const how =
    state === "done" ? `done in ${between(started_at, updated_at)}` : state.replace("_", " ");
  return {
    key: `step ${name}`,
    at: started_at,
    tone: STEP_TONES[state] ?? "waiting",
    title: ["Step ", h("code", null, name), ` ${how}`, runs > 1 && `, begun ${runs} times`],
    detail: [
      quoted(error),
      state === "unknown" &&
        h("p.faint", null, "Look it up by its key: ", h("code", null, idempotency_key)),
      result &&
        result.text !== "null" &&
        h("details", null, h("summary", null, "Result"), content("Step's result", result)),
    ],
  };
}

/**
 * @param {Task} task
 * @returns {Moment[]}
 */
function present({ state, attempts, holder, worker, updated_at, submitted_at, error, history }) {
  if (state === "queued" && updated_at === submitted_at) return [];
  const titles = {
    running: [`Attempt ${attempts} is running on `, named(holder)],
    succeeded: ["Succeeded", worker && [" on ", named(worker)]],
  };
  const title = Reflect.get(titles, state) ?? words(state);
  const detail = error !== history.at(-1)?.reason && quoted(error);
  return [{ key: "present", at: updated_at, tone: state, title, detail }];
}
