import { asProblem, Problem, post, withQuery } from "../api.js";
import { confirmChange } from "../dialog.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { choice, empty, field, filters, pager, prose, table, taskLink, time } from "../parts.js";
import { retryButton } from "./task.js";

/** @param {URLSearchParams} query */
const stateIn = (query) => (query.get("state") === "expired" ? "expired" : "failed");

/** @type {Page<Paged<Detailed<Explanation>>>} */
export const dead = {
  title: "Dead letters",
  source: ({ query }) =>
    withQuery("dead-letters", {
      state: stateIn(query),
      subject: query.get("subject"),
      after: query.get("after"),
    }),
  controls: ({ query }) =>
    filters(
      "#/dead-letters",
      field("Subject", {
        name: "subject",
        placeholder: "such as research.>",
        value: query.get("subject"),
      }),
      choice("Ended as", "state", stateIn(query), [
        ["failed", "Failed"],
        ["expired", "Expired"],
      ]),
    ),
  view: ({ items, next }, { query, session }) => {
    if (items.length === 0) {
      const hint = "A task that gives up, runs out of attempts or misses its deadline shows here.";
      return [
        h("section.panel", null, empty(`No ${stateIn(query)} tasks`, hint)),
        pager("#/dead-letters", query, next),
      ];
    }
    const onclick = () => retryAll(items.map((item) => item.id));
    const all =
      session.may.manage &&
      items.length > 1 &&
      h("button", { onclick }, `Retry these ${items.length}`);
    const rows = table(items, (row) => row.id, [
      ["Task", (row) => taskLink(row.id)],
      ["Why", (row) => h("p.clamp", null, row.detail?.now ?? row.problem), "wide"],
      [
        "Attempts",
        (row) => row.detail && `${row.detail.attempts} of ${row.detail.max_attempts}`,
        "number",
      ],
      ["Ended", (row) => time(row.since), "number"],
      ["Actions", (row) => session.may.manage && retryButton(row.id, "button.quiet"), "buttons"],
    ]);
    return [
      h("section.panel", null, h("header", null, h("h2", null, "Newest first"), all), rows),
      pager("#/dead-letters", query, next),
    ];
  },
};

/** @param {string[]} ids */
function retryAll(ids) {
  const left = new Set(ids);
  confirmChange({
    title: `Retry ${plural(ids.length, "task")}?`,
    body: h(
      "p",
      null,
      prose("These are the ones on this page. For more, use `fencepost task retry`."),
    ),
    verb: "Retry",
    act: async () => {
      let refusal = "";
      for (const id of left) {
        try {
          await post(`tasks/${encodeURIComponent(id)}/retry`);
          left.delete(id);
        } catch (cause) {
          const { status, message } = asProblem(cause);
          refusal ||= message;
          if (status === 0 || status >= 500) break;
        }
      }
      if (left.size === 0) return `Queued ${plural(ids.length, "task")} again.`;
      throw new Problem(409, `${left.size} of ${ids.length} were not retried: ${refusal}`);
    },
  });
}
