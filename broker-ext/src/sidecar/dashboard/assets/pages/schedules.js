import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { empty, leftOut, table, taskLink, time } from "../parts.js";

/** @type {Page<Some<Schedule>>} */
export const schedules = {
  title: "Schedules",
  source: () => "schedules",
  view: (some) => {
    /** @param {Schedule} row */
    const name = ({ name, paused, overdue, error }) => [
      h("span.id", null, name),
      paused && h("span.badge.waiting", null, "Paused"),
      overdue && h("span.badge.failed", null, "Overdue"),
      error && h("p.clamp.bad", null, error.message),
    ];
    const rows = table(some.items, (row) => row.name, [
      ["Schedule", name, "wide"],
      ["When", (row) => [h("code", null, row.cron), ` ${row.time_zone}`]],
      ["Subject", ({ subject }) => h("a.id", { href: withQuery("#/tasks", { subject }) }, subject)],
      ["Last task", ({ last }) => last && taskLink(last.task)],
      ["Last", ({ last }) => last && time(last.at), "number"],
      ["Next", ({ next_at }) => next_at && time(next_at), "number"],
    ]);
    const hint = "One submits a task at the times of a cron expression. See `fencepost schedule`.";
    return h(
      "section.panel",
      null,
      some.items.length ? rows : empty("No schedules yet", hint),
      leftOut(some),
    );
  },
};
