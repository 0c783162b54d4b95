import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { empty, field, filters, leftOut, table, time } from "../parts.js";

/** @type {Page<Some<Lease>>} */
export const leases = {
  title: "Leases",
  source: ({ query }) => withQuery("leases", { name: query.get("name") }),
  controls: ({ query }) =>
    filters(
      "#/leases",
      field("Exact name", { name: "name", type: "search", value: query.get("name") }),
    ),
  view: (some, { query }) => {
    const nothing = query.has("name")
      ? empty("No such lease", "Nobody has ever taken a lease of that name.")
      : empty("No leases yet", "Take one: `fencepost lease run deploy -- ./deploy.sh`");
    const heldFirst = some.items.toSorted((a, b) => b.holders.length - a.holders.length);
    const free = h("span.faint", null, "free");
    const rows = table(heldFirst, (row) => row.name, [
      ["Lease", (row) => h("span.id", null, row.name), "wide"],
      ["Holder", ({ holders: [held] }) => held?.holder ?? free],
      ["Taken", ({ holders: [held] }) => held && time(held.since), "number"],
      ["Runs out", ({ holders: [held] }) => held && time(held.expires_at), "number"],
      [
        "Waiting",
        (row) => h("span", { class: row.waiting ? "warn" : "faint" }, count(row.waiting)),
        "number",
      ],
      ["Fence", (row) => h("span.id.faint", null, row.fence), "number"],
    ]);
    return h("section.panel", null, some.items.length ? rows : nothing, leftOut(some));
  },
};
