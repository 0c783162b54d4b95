import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { badge, empty, pager, table, taskLink, time } from "../parts.js";

/** @type {Page<Paged<Detailed<Handoff>>>} */
export const handoffs = {
  title: "Handoffs",
  source: ({ query }) => withQuery("handoffs", { after: query.get("after") }),
  view: ({ items, next }, { query }) => {
    const hint = "A task that passes its work on shows here until its successor has ended.";
    const unclaimed = h("span.warn", null, "not yet");
    const rows = table(items, (row) => row.id, [
      ["From", (row) => taskLink(row.id)],
      ["To", ({ detail }) => detail && taskLink(detail.to)],
      ["Reason", (row) => h("p.clamp", null, row.detail?.reason ?? row.problem), "wide"],
      ["Successor", ({ detail }) => detail && badge(detail.state)],
      ["Offered", (row) => time(row.detail?.offered_at ?? row.since), "number"],
      [
        "Claimed",
        ({ detail }) => detail && (detail.claimed_at ? time(detail.claimed_at) : unclaimed),
        "number",
      ],
    ]);
    return [
      h("section.panel", null, items.length ? rows : empty("No pending handoffs", hint)),
      pager("#/handoffs", query, next),
    ];
  },
};
