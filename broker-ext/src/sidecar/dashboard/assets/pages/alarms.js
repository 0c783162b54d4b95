import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { words } from "../format.js";
import { empty, prose } from "../parts.js";

/** @type {Page<{alarms: Alarm[]}>} */
export const alarms = {
  title: "Alarms",
  source: () => "alarms",
  view: ({ alarms }) =>
    h(
      "section.panel",
      null,
      alarms.length
        ? alarmList(alarms, true)
        : empty(
            "All is quiet",
            "An alarm shows here, with what to do about it, when work is stuck or failing.",
          ),
    ),
};

/**
 * @param {Alarm[]} alarms
 * @param {boolean} advised
 */
export function alarmList(alarms, advised) {
  const items = alarms.map(({ kind, subject, message, advice }) =>
    h(
      "li.alarm",
      { key: `${kind} ${subject}` },
      h("span.badge.waiting", null, words(kind)),
      h("div", null, h("p", null, prose(message)), advised && h("p.faint", null, prose(advice))),
      subject &&
        h(
          "a",
          { href: withQuery("#/tasks", { subject }), "aria-label": `Tasks on ${subject}` },
          "Tasks",
        ),
    ),
  );
  return h("ul", null, items);
}
