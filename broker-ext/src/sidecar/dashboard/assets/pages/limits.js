import { h } from "../dom.js";
import { count, short, span } from "../format.js";
import { empty, leftOut, panel, table } from "../parts.js";

/** @param {number} interval In seconds. */
function rate(interval) {
  return interval > 0 && interval <= 1 ? `${short(1 / interval)}/s` : `one in ${span(interval)}`;
}

/** @type {Page<Limits>} */
export const limits = {
  title: "Limits",
  source: () => "limits",
  view: ({ semaphores, rates }) => {
    /** @param {Lease & {permits: number}} row */
    const use = ({ holders, permits }) => [
      h("span.meter", {
        class: holders.length >= permits && "full",
        vars: { part: holders.length / permits },
      }),
      `${holders.length} of ${permits}`,
    ];
    const permits = table(semaphores.items, (row) => row.name, [
      ["Semaphore", (row) => h("span.id", null, row.name)],
      [
        "Holders",
        (row) => h("p.clamp", null, row.holders.map((held) => held.holder).join(", ")),
        "wide",
      ],
      ["In use", use, "number"],
      [
        "Waiting",
        (row) => h("span", { class: row.waiting ? "warn" : "faint" }, count(row.waiting)),
        "number",
      ],
    ]);
    const idle = h("span.faint", null, "idle");
    const turns = table(rates.items, (row) => row.name, [
      ["Rate limit", (row) => h("span.id", null, row.name), "wide"],
      ["Rate", (row) => rate(row.interval_seconds), "number"],
      ["Booked ahead", (row) => (row.booked_seconds ? span(row.booked_seconds) : idle), "number"],
    ]);
    const noSemaphores = empty(
      "No semaphores yet",
      "One limits how many run at once, across the fleet.",
    );
    const noRates = empty("No rate limits yet", "One spaces out calls, across the fleet.");
    return [
      panel(
        "Semaphores",
        null,
        semaphores.items.length ? permits : noSemaphores,
        leftOut(semaphores),
      ),
      panel("Rate limits", null, rates.items.length ? turns : noRates, leftOut(rates)),
    ];
  },
};
