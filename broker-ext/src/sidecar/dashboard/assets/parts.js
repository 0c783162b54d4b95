// The small pieces that pages are made of.

import { withQuery } from "./api.js";
import { h } from "./dom.js";
import { count, relative, subjectOf, words } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

/** @type {State[]} */
export const STATES = [
  "queued",
  "running",
  "waiting",
  "succeeded",
  "failed",
  "cancelled",
  "expired",
];

/** @param {string} text A server's message, which begins in lower case. */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
}

/** @param {string} text Has commands between backticks. */
export function prose(text) {
  const parts = text.split("`");
  if (parts.length % 2 === 0) return text;
  return parts.map((part, index) => (index % 2 ? h("code", null, part) : part));
}

/** @param {State} state */
export function badge(state) {
  return h("span.badge", { class: state }, words(state));
}

/** @param {string} at */
export function time(at) {
  return h("time", { datetime: at, title: new Date(at).toString() }, relative(at));
}

/** @param {string} id */
export function taskLink(id) {
  const hash = id.slice(id.lastIndexOf("."), id.lastIndexOf(".") + 9);
  const href = `#/tasks/${encodeURIComponent(id)}`;
  return h("a.id", { href, title: id }, subjectOf(id), h("span", null, hash));
}

/**
 * A count that leads to the tasks behind it.
 * @param {number} value
 * @param {Record<string, string>} search
 */
export function countLink(value, search) {
  if (value === 0) return h("span.faint", null, "0");
  const label = `${count(value)} ${search.state} on ${search.subject}`;
  return h("a", { href: withQuery("#/tasks", search), "aria-label": label }, count(value));
}

/**
 * @param {string} title
 * @param {Child} aside
 * @param {Child[]} body
 */
export function panel(title, aside, ...body) {
  const header = h("header", null, h("h2", null, title), aside);
  return h("section.panel", { key: title, "aria-label": title }, header, body);
}

/**
 * @param {string} title
 * @param {string} hint
 */
export function empty(title, hint) {
  return h("div.empty", null, h("p.lead", null, title), h("p", null, prose(hint)));
}

/** @param {Child[]} text */
export function note(...text) {
  return h("p.note", null, text);
}

/**
 * @param {string} label
 * @param {Child} value
 * @param {Child} [detail]
 */
export function stat(label, value, detail) {
  const below = detail && h("dd.detail", null, detail);
  return h("div.stat", { key: label }, h("dt", null, label), h("dd", null, value), below);
}

/**
 * On a phone each row becomes a card, and each cell shows its column's name.
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string} key
 * @param {[name: string, cell: (row: Row) => Child, kind?: "number" | "wide" | "buttons"][]} columns
 */
export function table(rows, key, columns) {
  const heads = columns.map(([name, , kind]) =>
    h(
      "th",
      { scope: "col", class: kind },
      kind === "buttons" ? h("span.unseen", null, name) : name,
    ),
  );
  const body = rows.map((row) => {
    const cells = columns.map(([name, cell, kind]) =>
      h("td", { key: name, class: kind, "data-label": name }, cell(row)),
    );
    return h("tr", { key: key(row) }, cells);
  });
  const head = h("thead", null, h("tr", null, heads));
  return h("div.scroll", null, h("table", null, head, h("tbody", null, body)));
}

/**
 * @param {string} page
 * @param {URLSearchParams} query
 * @param {string | null | undefined} next
 */
export function pager(page, query, next, [first, further] = ["Newest", "Older"]) {
  /** @type {(text: string, after?: string) => Child} */
  const link = (text, after) =>
    h(
      "a.button",
      { key: text, href: withQuery(page, { ...Object.fromEntries(query), after }) },
      text,
    );
  const links = [query.has("after") && link(first), next && link(further, next)];
  return links.some(Boolean) && h("nav.pager", { "aria-label": "Pages" }, links);
}

/**
 * A form whose fields become the page's address.
 * @param {string} page
 * @param {Child[]} fields
 */
export function filters(page, ...fields) {
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const given = [...new FormData(/** @type {HTMLFormElement} */ (event.target))];
    const trimmed = given.map(([name, value]) => [name, String(value).trim()]);
    location.hash = withQuery(page, Object.fromEntries(trimmed));
  };
  const submit = h("button.primary", null, "Search");
  return h("form.filters", { role: "search", onsubmit }, fields, submit);
}

/**
 * @param {string} label
 * @param {import("./dom.js").Props} props
 */
export function field(label, props) {
  const input = h("input", {
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...props,
  });
  return h("label.field", { key: label }, h("span", null, label), input);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string} chosen
 * @param {[value: string, text: string][]} choices
 */
export function choice(label, name, chosen, choices) {
  const options = choices.map(([value, text]) =>
    h("option", { key: value, value, selected: value === chosen }, text),
  );
  return h("label.field.narrow", null, h("span", null, label), h("select", { name }, options));
}

/** @param {Some<unknown>} some */
export function leftOut({ items, truncated, unreadable }) {
  return [
    truncated && note(`Only the first ${count(items.length)} by name were read.`),
    unreadable > 0 && note(`${count(unreadable)} could not be read.`),
  ];
}
