import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { words } from "../format.js";
import {
  badge,
  choice,
  empty,
  field,
  filters,
  pager,
  STATES,
  table,
  taskLink,
  time,
} from "../parts.js";

/** @type {Page<Paged<Listed>>} */
export const search = {
  title: "Tasks",
  source: ({ query }) =>
    withQuery("tasks", {
      text: query.get("text"),
      subject: query.get("subject"),
      state: query.get("state"),
      after: query.get("after"),
    }),
  controls: ({ query }) =>
    filters(
      "#/tasks",
      field("Id, or part of a subject", { name: "text", type: "search", value: query.get("text") }),
      field("Subject", {
        name: "subject",
        placeholder: "such as research.>",
        value: query.get("subject"),
      }),
      choice("State", "state", query.get("state") ?? "", [
        ["", "Any"],
        ...STATES.map((state) => /** @type {[string, string]} */ ([state, words(state)])),
      ]),
    ),
  view: ({ items, next }, { query }) => {
    const nothing = query.size
      ? empty("No task matches", "Tasks are kept for the namespace's retention, and then removed.")
      : empty("No tasks yet", "Submit one: `fencepost submit shout '\"hello\"'`");
    const rows = table(items, (row) => row.id, [
      ["Task", (row) => taskLink(row.id), "wide"],
      ["State", (row) => badge(row.state)],
      ["Since", (row) => time(row.since), "number"],
    ]);
    return [h("section.panel", null, items.length ? rows : nothing), pager("#/tasks", query, next)];
  },
};
