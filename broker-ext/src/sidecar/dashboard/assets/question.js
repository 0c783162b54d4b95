// A question, an approval or an escalation, and the ways to answer it.

import { Problem, post } from "./api.js";
import { content, plain } from "./content.js";
import { confirmChange } from "./dialog.js";
import { h } from "./dom.js";
import { words } from "./format.js";
import { field, taskLink, time } from "./parts.js";

const NAME = "fencepost.name";
/** More options than this are a list, not buttons. */
const BUTTONS_MAX = 8;
/** @type {Record<string, string>} */
const APPROVALS = { true: "Approve", false: "Deny" };
/** @type {Record<string, string>} */
const EFFECTS = {
  retry: "The task runs again.",
  fail: "The failure stands, and the run goes on from it.",
  skip: "The run goes on without it.",
  done: "The step counts as having happened, and is not run again.",
  not_done: "The step counts as not having happened, and runs again.",
  raise: "The limit is doubled, unless you give an amount.",
  cancel: "The whole run is cancelled.",
  dismiss: "Nothing changes.",
};

/**
 * @param {Question} question
 * @param {string} json
 */
function label({ kind }, json) {
  if (kind === "approval") return APPROVALS[json] ?? json;
  return kind === "escalation" ? words(plain(json)) : plain(json);
}

/**
 * @param {string} text
 * @param {string} what
 */
function checked(text, what) {
  try {
    JSON.parse(text);
    return text;
  } catch (cause) {
    throw new Problem(400, `${what} is not JSON: ${/** @type {Error} */ (cause).message}`);
  }
}

/**
 * @param {Question} question
 * @param {string} json It is sent as it is, so that large integers stay exact.
 * @param {string} verb
 */
function confirmAnswer(question, json, verb) {
  const action = question.kind === "escalation" ? plain(json) : "";
  const body = [
    h("p.prompt", null, question.prompt),
    h("p", null, "For ", taskLink(question.task), ". The first answer stands. ", EFFECTS[action]),
    question.kind === "approval" && question.details && content("Action", question.details),
    question.kind === "question" && h("pre", null, json),
    action === "raise" && field("Raise by (optional)", { name: "amount", pattern: "[0-9]+" }),
    action === "done" && field("The step's result, as JSON (optional)", { name: "result" }),
    field("Your name, for the record", {
      name: "by",
      required: true,
      autofocus: true,
      maxlength: 64,
      value: localStorage.getItem(NAME),
    }),
  ];
  /** @param {FormData} fields */
  const act = async (fields) => {
    const [by = "", amount, result] = ["by", "amount", "result"].map((name) =>
      String(fields.get(name) ?? "").trim(),
    );
    let answer = checked(json, "the answer");
    if (amount) answer = `{"action":"raise","by":${BigInt(amount)}}`;
    if (result) answer = `{"action":"done","result":${checked(result, "the result")}}`;
    const path = `questions/${encodeURIComponent(question.id)}/answer`;
    await post(path, `{"by":${JSON.stringify(by)},"answer":${answer}}`);
    localStorage.setItem(NAME, by);
    return "Your answer is recorded.";
  };
  const danger = action === "cancel" || action === "fail";
  confirmChange({ title: `${verb}?`, body, verb, danger, act });
}

/** @param {Question} question */
function answers(question) {
  const { kind, options } = question;
  if (options.length > 0 && options.length <= BUTTONS_MAX) {
    const buttons = options.map((json, index) => {
      const text = label(question, json);
      const onclick = () => confirmAnswer(question, json, kind === "question" ? "Answer" : text);
      const leads = index === 0 && kind !== "question" && options.length > 1 && json !== '"cancel"';
      return h("button", { class: leads && "primary", onclick }, text);
    });
    return h("div.actions", null, buttons);
  }
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const fields = new FormData(/** @type {HTMLFormElement} */ (event.target));
    const text = String(fields.get("answer"));
    const isJson = options.length > 0 || fields.has("json");
    confirmAnswer(question, isJson ? text : JSON.stringify(text), "Answer");
  };
  const choices = options.map((value) => h("option", { value }, plain(value)));
  const input = options.length
    ? h("select", { name: "answer" }, choices)
    : h("textarea", { name: "answer", rows: 2, required: true });
  const box = h("input", { type: "checkbox", name: "json" });
  return h(
    "form.answer",
    { onsubmit },
    h("label.field", null, h("span", null, "Your answer"), input),
    h(
      "div.actions",
      null,
      h("button.primary", null, "Answer"),
      options.length === 0 && h("label.check", null, box, "Send as JSON, not as text"),
    ),
  );
}

/** @param {Question} question */
export function outcome(question) {
  if (!question.answer) return `Closed with no answer (${question.state}).`;
  const who = question.answerer === "default" ? "Nobody answered" : question.answered_by;
  return `${who ?? "Answered"}: ${label(question, question.answer.text)}`;
}

/**
 * @param {Question} question
 * @param {Session} session
 */
function footer(question, session) {
  if (question.state !== "waiting") return h("p.prompt", null, outcome(question));
  if (question.abridged) {
    const href = `#/tasks/${encodeURIComponent(question.id)}`;
    return h("div.actions", null, h("a.button", { href }, "Read all of it to answer"));
  }
  if (session.may.answer) return answers(question);
  const why = session.read_only ? "This dashboard is read-only." : "Your token may not answer.";
  return h("p.faint", null, why);
}

/**
 * @param {Question} question
 * @param {Session} session
 */
export function questionCard(question, session) {
  const { id, kind, trouble, task, details, state } = question;
  const fallback = question.default && label(question, question.default.text);
  const run = `#/runs/${encodeURIComponent(task)}`;
  const named = { approval: "Action", escalation: "Evidence" }[kind] ?? "Details";
  return h(
    "article.question",
    { key: id, "aria-label": `${words(kind)} from ${task}` },
    h(
      "header",
      null,
      h("span.badge", { class: kind }, words(kind)),
      trouble && h("b", null, words(trouble)),
      taskLink(task),
      h("a", { href: run }, "Run"),
      h("span.when", null, "asked ", time(question.asked_at)),
    ),
    h("p.prompt", null, question.prompt),
    details && details.text !== "null" && content(named, details),
    footer(question, session),
    state === "waiting" &&
      h(
        "p.terms",
        null,
        question.with && ["It is with ", taskLink(question.with), ", but you may answer. "],
        "Closes ",
        time(question.deadline),
        fallback ? [" with the answer ", h("bdi", null, `“${fallback}”`), "."] : " with no answer.",
      ),
  );
}
