import { h } from "../dom.js";
import { count, plural, span } from "../format.js";
import { redraw } from "../live.js";
import { badge, note, panel, STATES, stat, table, taskLink } from "../parts.js";

/** @typedef {{queued_ms: number, working_ms: number, waiting_ms: number}} Times */

/** The tasks whose children are folded away. @type {Set<string>} */
const folded = new Set();
const INDENT_MAX = 12;

/** @param {Times} times */
const total = (times) => times.queued_ms + times.working_ms + times.waiting_ms;
/** @param {number} ms */
const spent = (ms) => (ms ? span(ms / 1000) : h("span.faint", null, "–"));

/** @param {Partial<Record<State, number>>} states */
function tally(states) {
  return STATES.flatMap((state) => (states[state] ? `${count(states[state])} ${state}` : [])).join(
    ", ",
  );
}

/** @type {Page<RunPage>} */
export const run = {
  title: "Run",
  source: ({ id }) => `runs/${encodeURIComponent(id)}`,
  view: (data, { id }) => {
    const { nodes, states, budget, convoys, orphans, truncated } = data;
    const tasks = Object.values(states).reduce((all, each) => all + each, 0);
    /** @param {number} ms */
    const share = (ms) => `${Math.round((100 * ms) / (total(data) || 1))}% of all tasks' time`;
    const budgets = Object.entries(budget).filter(([unit]) => unit !== "tasks");
    const legend = [
      ["Queued", "queued"],
      ["Working", "running"],
      ["Waiting", "waiting"],
    ].map(([name, tone]) => h("span.reading", { class: tone }, name));
    return [
      h("div.subtitle", null, nodes[0] && badge(nodes[0].state), h("span.id", null, data.id)),
      h(
        "dl.stats",
        null,
        stat("Tasks", count(tasks), tally(states)),
        stat("Working", span(data.working_ms / 1000), share(data.working_ms)),
        stat("Waiting", span(data.waiting_ms / 1000), share(data.waiting_ms)),
        stat("Queued", span(data.queued_ms / 1000), share(data.queued_ms)),
        budgets.map(([unit, { spent, limit }]) =>
          stat(
            `Spent: ${unit}`,
            count(spent),
            limit === undefined ? "no limit" : `of ${count(limit)}`,
          ),
        ),
      ),
      convoys.map(({ on, queued, running }) =>
        h(
          "p.banner.warn",
          { key: on },
          `${count(queued)} tasks stand in line for the `,
          h("bdi", null, on),
          `, where ${count(running)} run. Look for a limit, or for too few workers.`,
        ),
      ),
      orphans > 0 &&
        h(
          "p.banner.warn",
          null,
          `Nobody waits for ${plural(orphans, "unfinished task")}, whose parent has ended.`,
        ),
      panel(
        "Tree",
        h("div.legend", null, legend),
        tree(nodes, id),
        nodes.length < tasks &&
          note(
            `${count(nodes.length)} of ${count(tasks)} tasks are shown. Those that failed or have not ended come first.`,
          ),
        truncated && note("The run has more tasks than can be read, so its figures are too low."),
      ),
    ];
  },
};

/**
 * @param {RunNode[]} nodes
 * @param {string} current
 */
function tree(nodes, current) {
  const longest = Math.max(1, ...nodes.map(total));
  const parents = new Set(nodes.map((node) => node.parent));
  let foldedAt = Infinity;
  const shown = nodes.filter(({ id, depth }) => {
    if (depth > foldedAt) return false;
    foldedAt = folded.has(id) ? depth : Infinity;
    return true;
  });

  /** @param {RunNode} node */
  const branch = ({ id, depth, edge, name, shared, waits_for, error, omitted }) => {
    const onclick = () => {
      if (!folded.delete(id)) folded.add(id);
      redraw();
    };
    const toggle = {
      onclick,
      "aria-expanded": String(!folded.has(id)),
      "aria-label": `Tasks below ${id}`,
    };
    const role = [edge !== "child" && edge !== "root" && edge, name].filter(Boolean).join(": ");
    const more = tally(omitted);
    return h(
      "div.branch",
      {
        vars: { depth: Math.min(depth, INDENT_MAX) },
        "aria-current": id === current && depth > 0 && "true",
      },
      parents.has(id) ? h("button.fold", toggle) : h("span.fold"),
      h(
        "div",
        null,
        h("span.unseen", null, `Level ${depth + 1}: `),
        taskLink(shared ?? id),
        role && h("bdi.role", null, role),
        waits_for && h("p.clamp.faint", null, `Waits for ${waits_for}`),
        error && h("p.clamp.bad", null, error),
        more && h("p.faint", null, `Children not shown: ${more}`),
      ),
    );
  };
  /** @param {RunNode} node */
  const bar = (node) => {
    const parts = { queued: node.queued_ms, running: node.working_ms, waiting: node.waiting_ms };
    const pieces = Object.entries(parts).map(
      ([tone, ms]) => ms > 0 && h("span", { class: tone, vars: { part: ms / longest } }),
    );
    return h("div.bar", { role: "img", "aria-label": span(total(node) / 1000) }, pieces);
  };
  return table(shown, (node) => node.id, [
    ["Task", branch, "wide"],
    ["State", (node) => badge(node.state)],
    ["Time", bar],
    ["Queued", (node) => spent(node.queued_ms), "number"],
    ["Working", (node) => spent(node.working_ms), "number"],
    ["Waiting", (node) => spent(node.waiting_ms), "number"],
  ]);
}
