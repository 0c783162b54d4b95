import { asProblem, post, request, withQuery } from "../api.js";
import { content } from "../content.js";
import { announce, confirmChange } from "../dialog.js";
import { h } from "../dom.js";
import { badge, note, panel, prose, sentence, taskLink, time } from "../parts.js";
import { questionCard } from "../question.js";
import { timeline } from "./timeline.js";

const OPEN = ["queued", "running", "waiting"];

/** @type {Page<TaskPage>} */
export const task = {
  title: "Task",
  source: ({ id }) => `tasks/${encodeURIComponent(id)}`,
  view: (data, { session }) => {
    const { task, explanation, contents, question, questions, gaps } = data;
    const blocker = explanation?.blocked_by;
    const below = !questions.some((each) => each.id === blocker?.id) && blocker;
    const isOpen = OPEN.includes(task.state);
    const actions = [
      h("a.button", { href: `#/runs/${encodeURIComponent(task.id)}` }, "Show run"),
      session.may.manage && isOpen && cancelButton(task.id),
      session.may.manage &&
        !isOpen &&
        task.state !== "succeeded" &&
        retryButton(task.id, "button.primary"),
    ];
    /** @type {(term: string, text: import("../dom.js").Child) => import("../dom.js").Child} */
    const said = (term, text) => text && [h("dt", null, term), h("dd", null, text)];
    const save = h("button.quiet", { onclick: () => download(task.id) }, "Download all");
    return [
      h(
        "div.subtitle",
        null,
        badge(task.state),
        h("span.id", null, task.id),
        h("div.actions", null, actions),
      ),
      task.flags?.map(({ source, reason }) =>
        h(
          "p.banner.bad",
          null,
          "The result of ",
          taskLink(source),
          " was retracted: ",
          h("bdi", null, reason),
        ),
      ),
      explanation &&
        h(
          "dl.explanation",
          { class: task.state },
          // It quotes agents, whose backticks must not pass for a command of ours.
          said("Now", explanation.now),
          said("Next", explanation.next),
          said("What to do", explanation.advice && prose(explanation.advice)),
          below && [
            h("dt", null, "Held up by"),
            h("dd", null, taskLink(below.id), " ", below.now, " ", prose(below.advice ?? "")),
          ],
        ),
      question && questionCard(question, session),
      questions
        .filter((each) => each.state === "waiting")
        .map((each) => questionCard(each, session)),
      h(
        "div.columns",
        null,
        h(
          "div.column",
          null,
          panel(
            "Timeline",
            null,
            timeline(data),
            gaps.map((gap) => note(sentence(gap))),
          ),
          contents.length > 0 &&
            panel(
              "Content",
              save,
              h(
                "div.contents",
                null,
                contents.map((each) => content(each.name, each)),
              ),
            ),
        ),
        panel("Details", null, facts(task, isOpen)),
      ),
    ];
  },
};

/**
 * @param {Task} task
 * @param {boolean} isOpen
 */
function facts(task, isOpen) {
  const { subject, parent, run, handed_to, sender, signer } = task;
  /** @type {[string, import("../dom.js").Child][]} */
  const all = [
    ["Subject", h("a.id", { href: withQuery("#/tasks", { subject }) }, subject)],
    ["Event", task.event && h("span.id", null, task.event.id)],
    ["Group", task.event?.group],
    ["Schedule", task.tick?.schedule],
    ["Priority", task.priority !== "normal" && task.priority],
    ["Attempts", `${task.attempts} of ${task.max_attempts}`],
    ["Retried", task.generation > 1 && `${task.generation - 1}×`],
    [task.holder ? "Owner" : "Worker", task.holder ?? task.worker],
    ["Fence", task.fence && h("span.id", null, task.fence)],
    ["Lease ends", task.lease_expires_at && time(task.lease_expires_at)],
    ["Submitted", time(task.submitted_at)],
    ["Not before", isOpen && task.not_before && time(task.not_before)],
    isOpen ? ["Deadline", time(task.deadline)] : ["Ended", time(task.updated_at)],
    ["Parent", parent && taskLink(parent)],
    ["Root", run && run !== parent && taskLink(run)],
    ["Handed to", handed_to && taskLink(handed_to)],
    ["Verifier", task.verifier],
    ["Sent by", sender && (sender.agent ?? sender.key)],
    ["Signed by", signer && (signer.agent ?? signer.key)],
  ];
  const known = all.filter(([, value]) => value);
  return h(
    "dl.facts",
    null,
    known.map(([name, value]) =>
      h("div", { key: name }, h("dt", null, name), h("dd", null, value)),
    ),
  );
}

/**
 * @param {string} id
 * @param {string} look
 */
export function retryButton(id, look) {
  const onclick = () =>
    confirmChange({
      title: "Retry this task?",
      body: [
        h("p.id", null, id),
        h(
          "p",
          null,
          "It gets new attempts and a new deadline. Steps that are done are not run again.",
        ),
      ],
      verb: "Retry",
      act: async () => {
        await post(`tasks/${encodeURIComponent(id)}/retry`);
        return "The task is queued again.";
      },
    });
  return h(look, { key: "retry", onclick }, "Retry");
}

/** @param {string} id */
function cancelButton(id) {
  const onclick = () =>
    confirmChange({
      title: "Cancel this task?",
      body: [
        h("p.id", null, id),
        h("p", null, "Its worker is told to stop, and its unfinished children are cancelled too."),
      ],
      verb: "Cancel task",
      danger: true,
      act: async () => {
        await post(`tasks/${encodeURIComponent(id)}/cancel`);
        return "The task is cancelled.";
      },
    });
  return h("button", { key: "cancel", onclick }, "Cancel task");
}

/** @param {string} id Saves the task with its whole content. */
async function download(id) {
  try {
    const link = document.createElement("a");
    const whole = await (await request(`tasks/${encodeURIComponent(id)}`)).blob();
    [link.href, link.download] = [URL.createObjectURL(whole), `${id}.json`];
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  } catch (cause) {
    announce(sentence(asProblem(cause).message));
  }
}
