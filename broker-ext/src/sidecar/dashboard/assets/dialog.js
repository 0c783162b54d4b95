// Every change is confirmed in a dialog. Rows move as a page updates, and a dialog does not.

import { asProblem } from "./api.js";
import { h, render } from "./dom.js";
import { refresh } from "./live.js";
import { sentence } from "./parts.js";

const NOTICE_MS = 6000;
let noticeTimer = 0;

/** @param {string} text Shown for a while, and read out. */
export function announce(text) {
  const notice = document.getElementById("notice");
  if (!notice) return;
  render(notice, h("p", null, text));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => render(notice), NOTICE_MS);
}

/**
 * @param {object} change
 * @param {string} change.title
 * @param {import("./dom.js").Child} change.body
 * @param {string} change.verb
 * @param {boolean} [change.danger]
 * @param {(fields: FormData) => Promise<string>} change.act Returns what to announce.
 */
export function confirmChange({ title, body, verb, danger, act }) {
  const dialog = document.createElement("dialog");
  let [busy, failure] = [false, ""];

  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault();
    if (busy) return;
    [busy, failure] = [true, ""];
    draw();
    try {
      announce(await act(new FormData(/** @type {HTMLFormElement} */ (event.target))));
      dialog.close();
    } catch (cause) {
      [busy, failure] = [false, sentence(asProblem(cause).message)];
      if (dialog.open) draw();
      else announce(failure);
    }
    refresh();
  }

  function draw() {
    const buttons = h(
      "div.actions",
      null,
      h("button", { type: "button", onclick: () => dialog.close() }, "Back"),
      h(danger ? "button.danger" : "button.primary", { "aria-disabled": String(busy) }, verb),
    );
    const alert = failure && h("p.banner.bad", { role: "alert" }, failure);
    const heading = h("h2", { id: "dialog-title" }, title);
    render(dialog, h("form", { onsubmit: submit }, heading, body, alert, buttons));
  }

  dialog.setAttribute("aria-labelledby", "dialog-title");
  dialog.onclose = () => dialog.remove();
  draw();
  document.body.append(dialog);
  dialog.showModal();
}
