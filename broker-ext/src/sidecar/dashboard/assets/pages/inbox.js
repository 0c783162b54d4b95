import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { empty, pager, taskLink } from "../parts.js";
import { questionCard } from "../question.js";

/** @type {Page<Paged<Detailed<Question>>>} */
export const inbox = {
  title: "Inbox",
  source: ({ query }) => withQuery("inbox", { after: query.get("after") }),
  view: ({ items, next }, { query, session }) => {
    const hint = "Agents' questions, approvals and escalations show here while they are open.";
    const cards = items.map(({ id, detail, problem }) =>
      detail
        ? questionCard(detail, session)
        : h("p.banner.bad", { key: id }, taskLink(id), ` cannot be read: ${problem}`),
    );
    return [
      items.length ? cards : h("section.panel", null, empty("Nothing waits for you", hint)),
      pager("#/inbox", query, next, ["Oldest", "Newer"]),
    ];
  },
};
