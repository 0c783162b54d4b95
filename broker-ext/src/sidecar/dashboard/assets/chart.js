// A line chart over time. The pointer or the arrow keys pick a moment, whose values the legend shows.

import { h } from "./dom.js";
import { clock } from "./format.js";
import { redraw } from "./live.js";

/** @typedef {{name: string, tone: string, values: (number | null | undefined)[]}} Series */

const [WIDTH, HEIGHT] = [600, 100];

/** The same moment in every chart. @type {string | undefined} */
let picked;

/** @param {number} highest */
function roundUp(highest) {
  const power = 10 ** Math.floor(Math.log10(highest));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= highest) ?? 10);
}

/**
 * @param {string} title
 * @param {string[]} times
 * @param {Series[]} series
 * @param {(value: number) => string} format
 * @param {number} least The lowest that the top of the scale may be.
 */
export function chart(title, times, series, format, least) {
  const last = times.length - 1;
  const top = roundUp(
    Math.max(least, ...series.flatMap(({ values }) => values.map((v) => v ?? 0))),
  );
  /** @param {number} index */
  const x = (index) => ((index / Math.max(last, 1)) * WIDTH).toFixed(1);
  /** @param {number} value */
  const y = (value) => (HEIGHT - (value / top) * HEIGHT).toFixed(1);
  const cursor = times.indexOf(picked ?? "");
  const at = cursor < 0 ? last : cursor;

  const lines = series.map(({ name, tone, values }, place) => {
    // A value between two gaps is a line of no length, which its round cap shows as a dot.
    const moves = values.map((value, index) => {
      if (typeof value !== "number") return "";
      const point = `${x(index)} ${y(value)}`;
      return typeof values[index - 1] === "number" ? `L${point}` : `M${point}h0`;
    });
    const d = moves.join("");
    const filled = place === 0 && moves.length > 0 && moves.every(Boolean);
    return [
      filled && h("path.area", { class: tone, d: `${d}V${HEIGHT}H0z` }),
      h("path.line", { key: name, class: tone, d }),
    ];
  });
  const readings = series.map(({ name, tone, values }) => {
    const value = values[at];
    return { name, tone, text: typeof value === "number" ? format(value) : "–" };
  });

  /** @param {number | undefined} index */
  const pick = (index) => {
    const next = index === undefined ? index : times[Math.max(0, Math.min(last, index))];
    if (next === picked) return;
    picked = next;
    redraw();
  };
  const plot = {
    tabindex: 0,
    role: "slider",
    "aria-label": `${title} over time`,
    "aria-valuemin": 0,
    "aria-valuemax": last,
    "aria-valuenow": at,
    "aria-valuetext": readings.reduce(
      (all, { name, text }) => `${all}, ${name} ${text}`,
      clock(times[at] ?? Date.now()),
    ),
    onpointermove: (/** @type {PointerEvent} */ event) => {
      const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
      pick(Math.round(((event.clientX - box.left) / box.width) * last));
    },
    onpointerleave: () => pick(undefined),
    onblur: () => pick(undefined),
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      const index = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
      if (index === undefined) return;
      event.preventDefault();
      pick(index);
    },
  };
  const svg = h(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    [0, HEIGHT / 2, HEIGHT].map((y1) => h("line.grid", { x1: 0, x2: WIDTH, y1, y2: y1 })),
    lines.reverse(),
    cursor >= 0 && h("line.cursor", { x1: x(cursor), x2: x(cursor), y1: 0, y2: HEIGHT }),
  );
  const legend = readings.map(({ name, tone, text }) =>
    h("span.reading", { class: tone }, `${name} `, h("b", null, text)),
  );
  const scale = [top, top / 2, 0].map((value) => h("span", null, value ? format(value) : "0"));
  const ends = [times[0], cursor >= 0 && times[cursor], times[last]];
  return h(
    "figure.chart",
    { key: title },
    h("figcaption", null, h("h3", null, title), h("div.legend", null, legend)),
    h("div.scale", { "aria-hidden": "true" }, scale),
    h("div.plot", plot, svg),
    h(
      "div.times",
      { "aria-hidden": "true" },
      ends.map((end) => h("span", null, end && clock(end))),
    ),
  );
}
