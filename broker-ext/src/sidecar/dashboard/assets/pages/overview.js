import { post, withQuery } from "../api.js";
import { chart } from "../chart.js";
import { confirmChange } from "../dialog.js";
import { h } from "../dom.js";
import { count, plural, short, span } from "../format.js";
import { countLink, empty, field, note, panel, stat, table, time } from "../parts.js";
import { alarmList } from "./alarms.js";

const STEP_SECONDS = 10;
const RANGES = ["5", "15", "60"];
const ALARMS_SHOWN = 3;
const ROWS_MAX = 200;

/** @type {Page<Overview>} */
export const overview = {
  title: "Overview",
  source: ({ query }) => withQuery("overview", { subject: query.get("subject") }),
  view: (all, context) => {
    // A question or a join stands for another task's wait, and would count it twice.
    const own = all.subjects.filter(
      ({ subject }) => !["_run.question", "_run.join"].includes(subject),
    );
    const data = { ...all, subjects: own };
    return [
      totals(data),
      data.alarms.length > 0 &&
        panel(
          "Needs attention",
          h("a", { href: "#/alarms" }, plural(data.alarms.length, "alarm")),
          alarmList(data.alarms.slice(0, ALARMS_SHOWN), false),
        ),
      charts(data, context),
      subjects(data, context),
      pauses(data, context),
      workers(data),
    ];
  },
};

/** @param {Overview} data */
function totals({ subjects, workers }) {
  /** @param {(subject: Subject) => number} figure */
  const sum = (figure) => subjects.reduce((all, subject) => all + figure(subject), 0);
  const oldest = subjects.reduce((most, each) => Math.max(most, each.oldest_wait_seconds ?? 0), 0);
  const [stalled, expired] = [sum((s) => s.stalled), sum((s) => s.expired)];
  return h(
    "dl.stats",
    null,
    stat("Backlog", count(sum((s) => s.backlog)), oldest ? `oldest ${span(oldest)}` : "none wait"),
    stat(
      "Running",
      count(sum((s) => s.running)),
      stalled ? `${count(stalled)} stalled` : `on ${plural(workers.length, "worker")}`,
    ),
    stat("Waiting", count(sum((s) => s.waiting)), "parked, with no slot"),
    stat(
      "Finished",
      `${short(sum((s) => s.finished_per_second))}/s`,
      `${short(sum((s) => s.submitted_per_second))}/s submitted`,
    ),
    stat(
      "Dead letters",
      h("a", { href: "#/dead-letters" }, count(sum((s) => s.failed) + expired)),
      `${count(expired)} of them expired`,
    ),
  );
}

/**
 * @param {Overview} data
 * @param {Context} context
 */
function charts({ history, subjects }, { query }) {
  const subject = query.get("subject") ?? "";
  const minutes = RANGES.find((range) => range === query.get("minutes")) ?? "15";
  const all = history.slice((-Number(minutes) * 60) / STEP_SECONDS - 1);
  // The last step is still under way, so its rates would be too low.
  const samples = all.slice(0, -1);
  const times = samples.map((sample) => sample.at);
  const queued = { name: "Queued", tone: "running", values: all.map((sample) => sample.backlog) };
  /** @type {(name: string, tone: string, value: (sample: Sample) => number | null | undefined) => import("../chart.js").Series} */
  const series = (name, tone, value) => ({ name, tone, values: samples.map(value) });

  /** @param {Event} event */
  const onchange = ({ target }) => {
    location.hash = withQuery("#/", {
      subject: /** @type {HTMLSelectElement} */ (target).value,
      minutes,
    });
  };
  const names = new Set(["", ...subjects.slice(0, ROWS_MAX).map((each) => each.subject), subject]);
  const options = [...names].map((value) =>
    h("option", { key: value, value, selected: value === subject }, value || "All subjects"),
  );
  const ranges = RANGES.map((range) => {
    const href = withQuery("#/", { subject, minutes: range });
    return h("a", { href, "aria-current": range === minutes && "true" }, span(Number(range) * 60));
  });
  const throughput = [
    series("Succeeded", "succeeded", (s) => s.succeeded / STEP_SECONDS),
    series("Failed", "failed", (s) => s.failed / STEP_SECONDS),
    series("Submitted", "queued", (s) => s.submitted / STEP_SECONDS),
  ];
  const latency = [
    series("p50", "running", (s) => s.p50_seconds),
    series("p99", "waiting", (s) => s.p99_seconds),
  ];
  return panel(
    "Activity",
    h(
      "div.actions",
      null,
      h("select", { "aria-label": "Subject to chart", onchange }, options),
      h("nav.tabs", { "aria-label": "Time range" }, ranges),
    ),
    h(
      "div.charts",
      null,
      chart("Throughput", times, throughput, (value) => `${short(value)}/s`, 0.2),
      chart(
        "Backlog",
        all.map((sample) => sample.at),
        [queued],
        short,
        2,
      ),
      chart("Latency", times, latency, span, 0.01),
    ),
  );
}

/** @param {string} subject */
function pauseButton(subject) {
  const onclick = () =>
    confirmChange({
      title: `Pause ${subject}?`,
      body: [
        h("p", null, "No worker will start its tasks. Running ones finish, and deadlines go on."),
        field("Reason (optional)", { name: "reason" }),
      ],
      verb: "Pause",
      act: async (fields) => {
        await post("pauses", { subject, reason: fields.get("reason") || undefined });
        return `${subject} is paused.`;
      },
    });
  return h("button.quiet", { onclick, "aria-label": `Pause ${subject}` }, "Pause");
}

/** @param {string} subject */
function resumeButton(subject) {
  const onclick = () =>
    confirmChange({
      title: `Resume ${subject}?`,
      body: h("p", null, "Workers will start its tasks again, unless another pause holds them."),
      verb: "Resume",
      act: async () => {
        await post("pauses/resume", { subject });
        return `The pause on ${subject} is lifted.`;
      },
    });
  return h("button.quiet", { onclick, "aria-label": `Resume ${subject}` }, "Resume");
}

/**
 * @param {Overview} data
 * @param {Context} context
 */
function subjects({ subjects, pauses, truncated }, { session }) {
  if (subjects.length === 0) {
    const hint = "Submit one, and it shows here: `fencepost submit shout '\"hello\"'`";
    return panel("Subjects", null, empty("No tasks yet", hint));
  }
  /** @param {Subject} each */
  const open = (each) => each.backlog + each.running + each.waiting;
  const busiest = new Set(subjects.toSorted((a, b) => open(b) - open(a)).slice(0, ROWS_MAX));
  /** @param {Subject} row */
  const name = ({ subject, paused, stalled, delayed }) => [
    h("a.id", { href: withQuery("#/tasks", { subject }) }, subject),
    paused && h("span.badge.waiting", null, "Paused"),
    stalled > 0 && h("span.badge.failed", null, `${count(stalled)} stalled`),
    delayed > 0 && h("span.badge", null, `${count(delayed)} delayed`),
  ];
  /** @type {(state: State, figure: (row: Subject) => number) => (row: Subject) => import("../dom.js").Child} */
  const tasks = (state, figure) => (row) => countLink(figure(row), { subject: row.subject, state });
  /** @param {Subject} row */
  const control = ({ subject, paused }) => {
    if (!session.may.manage || subject.startsWith("_")) return null;
    if (!paused) return pauseButton(subject);
    return pauses.some((pause) => pause.subject === subject) && resumeButton(subject);
  };
  const none = h("span.faint", null, "–");
  return panel(
    "Subjects",
    null,
    table(
      subjects.filter((each) => busiest.has(each)),
      (row) => row.subject,
      [
        ["Subject", name, "wide"],
        ["Backlog", tasks("queued", (row) => row.backlog), "number"],
        [
          "Oldest",
          (row) => (row.oldest_wait_seconds ? span(row.oldest_wait_seconds) : none),
          "number",
        ],
        ["Running", tasks("running", (row) => row.running), "number"],
        ["Waiting", tasks("waiting", (row) => row.waiting), "number"],
        ["Succeeded", tasks("succeeded", (row) => row.succeeded), "number"],
        ["Failed", tasks("failed", (row) => row.failed), "number"],
        [
          "Rate",
          (row) => (row.finished_per_second ? `${short(row.finished_per_second)}/s` : none),
          "number",
        ],
        [
          "Workers",
          (row) =>
            h(
              "span",
              { class: row.workers ? "" : row.backlog ? "bad" : "faint" },
              count(row.workers),
            ),
          "number",
        ],
        ["Actions", control, "buttons"],
      ],
    ),
    subjects.length > ROWS_MAX &&
      note(`These are the ${ROWS_MAX} busiest of ${count(subjects.length)} subjects.`),
    truncated &&
      note("The namespace holds more than the monitor follows, so some figures are too low."),
  );
}

/**
 * @param {Overview} data
 * @param {Context} context
 */
function pauses({ pauses }, { session }) {
  if (pauses.length === 0) return null;
  return panel(
    "Pauses",
    null,
    table(pauses, (row) => row.subject, [
      ["Subject", (row) => h("span.id", null, row.subject)],
      ["Reason", (row) => row.reason, "wide"],
      ["Since", (row) => time(row.since), "number"],
      ["Actions", (row) => session.may.manage && resumeButton(row.subject), "buttons"],
    ]),
  );
}

/** @param {Overview} data */
function workers({ workers }) {
  if (workers.length === 0) {
    const hint = "Start one: `fencepost work shout -- tr a-z A-Z`";
    return panel("Workers", null, empty("No live workers", hint));
  }
  return panel(
    "Workers",
    null,
    table(workers.slice(0, ROWS_MAX), (row) => `${row.subject} ${row.name}`, [
      ["Worker", (row) => row.name, "wide"],
      ["Serves", (row) => h("span.id", null, row.subject)],
      ["Slots", (row) => row.slots ?? "–", "number"],
    ]),
    workers.length > ROWS_MAX &&
      note(`These are the first ${ROWS_MAX} of ${count(workers.length)}.`),
  );
}
