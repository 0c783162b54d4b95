// The frame around the pages: addresses, navigation, signing in, and how fresh the data is.

import { hasToken, setToken } from "./api.js";
import { h, render } from "./dom.js";
import { clock } from "./format.js";
import { follow, live, onChange, redraw, refresh, togglePause } from "./live.js";
import { alarms } from "./pages/alarms.js";
import { dead } from "./pages/dead.js";
import { handoffs } from "./pages/handoffs.js";
import { inbox } from "./pages/inbox.js";
import { leases } from "./pages/leases.js";
import { limits } from "./pages/limits.js";
import { overview } from "./pages/overview.js";
import { run } from "./pages/run.js";
import { schedules } from "./pages/schedules.js";
import { search } from "./pages/search.js";
import { task } from "./pages/task.js";
import { empty, field, prose, sentence } from "./parts.js";

/** @type {[name: string, page: Page<never>][]} */
const MENU = [
  ["", overview],
  ["inbox", inbox],
  ["alarms", alarms],
  ["tasks", search],
  ["dead-letters", dead],
  ["handoffs", handoffs],
  ["schedules", schedules],
  ["leases", leases],
  ["limits", limits],
];
/** @type {Map<string, Page<never>>} */
const PAGES = new Map([...MENU, ["tasks/", task], ["runs/", run]]);
/** The server counts open questions no further. */
const BADGE_MAX = 99;

const root = /** @type {HTMLElement} */ (document.getElementById("app"));
let place = locate();
let badToken = false;

function locate() {
  const [, name = "", rest = "", query = ""] =
    /^#?\/?([^/?]*\/?)([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const id = new URLSearchParams(`id=${rest}`).get("id") ?? "";
  const page = PAGES.get(id ? name : name.replace("/", ""));
  return { name, id, page, query: new URLSearchParams(query) };
}

function brand() {
  return [h("img", { src: "assets/icon.svg", alt: "", width: 22, height: 22 }), "Fencepost"];
}

/** @param {string | null} token */
function changeToken(token) {
  setToken(token);
  live.session = undefined;
  follow(place.page?.source(place));
}

function signIn() {
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const fields = new FormData(/** @type {HTMLFormElement} */ (event.target));
    const token = String(fields.get("token")).trim();
    // Anything else could not be sent in a header.
    badToken = !/^[!-~]+$/.test(token);
    if (badToken) redraw();
    else changeToken(token);
  };
  const refusal = badToken
    ? "A token is one line of ASCII with no spaces."
    : "That token is not known here.";
  return h(
    "main.sign-in",
    null,
    h(
      "form",
      { onsubmit },
      h("h1.brand", null, brand()),
      h("p", null, "This dashboard needs a token. It stays in this tab until you close it."),
      field("Token", {
        name: "token",
        type: "password",
        required: true,
        autocomplete: "current-password",
      }),
      (badToken || hasToken()) && h("p.banner.bad", { role: "alert" }, refusal),
      h("button.primary", null, "Sign in"),
    ),
  );
}

function sidebar() {
  const { session } = live;
  const links = MENU.map(([name, page]) => {
    const number = (name === "inbox" && session?.inbox) || (name === "alarms" && session?.alarms);
    const current = page === place.page || (name === "tasks" && place.id !== "");
    return h(
      "a",
      { href: `#/${name}`, "aria-current": current && "page" },
      page.title,
      !!number && h("span.count", { class: name }, number > BADGE_MAX ? `${BADGE_MAX}+` : number),
    );
  });
  return h(
    "header.sidebar",
    null,
    h("a.brand", { href: "#/" }, brand()),
    h("p.namespace", null, session && [h("span", null, "Namespace "), session.namespace]),
    h("nav.menu", { "aria-label": "Main" }, links),
    h(
      "div.account",
      null,
      session?.read_only && h("span.badge", null, "Read-only"),
      hasToken() && h("button", { onclick: () => changeToken(null) }, "Sign out"),
      session && h("span.version", null, `v${session.version}`),
    ),
  );
}

function freshness() {
  const failing = live.problem !== undefined || live.late;
  const fresh = live.slow ? `As of ${clock(live.readAt)}` : "Live";
  const waiting = live.problem ? "No data" : "Loading";
  const word =
    live.data === undefined ? waiting : failing ? "Stale" : live.paused ? "Frozen" : fresh;
  return h(
    "div.freshness",
    null,
    h("span.pulse", { class: { Live: "live", Stale: "stale" }[word], role: "status" }, word),
    h("button.quiet", { onclick: togglePause }, live.paused ? "Go live" : "Freeze"),
  );
}

function body() {
  const { data, session, problem, late } = live;
  if (!place.page) return empty("There is no such page.", "Choose one from the menu.");
  if (data === undefined || !session) {
    if (!problem) return h("div.empty.loading", null, late ? "Still loading…" : "Loading…");
    const titles = { 400: "That is not valid", 403: "Not allowed", 404: "Not found" };
    const title = Reflect.get(titles, problem.status);
    return h(
      "div.empty.failure",
      { role: "alert" },
      h("p.lead", null, title ?? "This page cannot be loaded"),
      h("p", null, prose(sentence(problem.message))),
      !title && h("button", { onclick: refresh }, "Try again"),
    );
  }
  const why = problem ? sentence(problem.message) : late && "The server is slow to answer.";
  return [
    why &&
      h(
        "p.banner.warn",
        { role: "alert" },
        `This is how things stood at ${clock(live.readAt)}. ${why}`,
      ),
    h("div.view", null, place.page.view(/** @type {never} */ (data), { ...place, session })),
  ];
}

function focusHeading() {
  root.querySelector("h1")?.focus({ preventScroll: true });
}

function draw() {
  const { page } = place;
  const { session } = live;
  const title = page?.title ?? "Not found";
  const focused = document.activeElement;
  document.title = [title, session?.namespace, "Fencepost"].filter(Boolean).join(" · ");
  if (live.problem?.status === 401) {
    const isNew = !root.querySelector(".sign-in");
    render(root, signIn());
    if (isNew) root.querySelector("input")?.focus();
    return;
  }
  render(
    root,
    h("button.skip", { onclick: focusHeading }, "Skip to the page"),
    sidebar(),
    h(
      "main",
      { key: place.name + place.id },
      h("div.title", null, h("h1", { tabindex: -1 }, title), page && freshness()),
      session && page?.controls?.({ ...place, session }),
      body(),
    ),
  );
  // What had the focus may be gone, as a question is once it has its answer.
  if (focused && !focused.isConnected) focusHeading();
}

addEventListener("hashchange", () => {
  const before = place;
  place = locate();
  follow(place.page?.source(place));
  if (before.page !== place.page || before.id !== place.id) focusHeading();
  scrollTo(0, 0);
});
onChange(draw);
follow(place.page?.source(place));
