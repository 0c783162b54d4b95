// Numbers, spans and times in words.

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** How far the broker's clock is ahead of this device's. */
let skewMs = 0;

/** @param {string} at The broker's time. */
export function setClock(at) {
  skewMs = Date.parse(at) - Date.now();
}

/** @param {string} at */
export function secondsSince(at) {
  return (Date.now() + skewMs - Date.parse(at)) / 1000;
}

/** @param {number} value */
export function count(value) {
  return WHOLE.format(value);
}

/** @param {number} value */
export function short(value) {
  return SHORT.format(value < 1 ? Math.round(value * 100) / 100 : value);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function plural(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function span(seconds) {
  if (seconds <= 0) return "0s";
  if (seconds < 0.9995) return `${Number((seconds * 1000).toPrecision(seconds < 0.1 ? 2 : 3))}ms`;
  if (seconds < 10) return `${Number(seconds.toFixed(1))}s`;
  const all = Math.round(seconds);
  /** @type {(size: number, unit: string, part: number, partUnit: string) => string} */
  const two = (size, unit, part, partUnit) => {
    const rest = Math.floor((all % size) / part);
    return `${Math.floor(all / size)}${unit}${rest ? ` ${rest}${partUnit}` : ""}`;
  };
  if (all < 60) return `${all}s`;
  if (all < 3600) return two(60, "m", 1, "s");
  return all < 86400 ? two(3600, "h", 60, "m") : two(86400, "d", 3600, "h");
}

/** @param {string} at */
export function relative(at) {
  const seconds = Math.round(secondsSince(at));
  if (seconds === 0) return "just now";
  return seconds > 0 ? `${span(seconds)} ago` : `in ${span(-seconds)}`;
}

/** @param {string | number} at */
export function clock(at) {
  return new Date(at).toLocaleTimeString("en-GB");
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return plural(bytes, "byte");
  return bytes < 2 ** 20
    ? `${(bytes / 1024).toFixed(1)} KiB`
    : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

/** @param {string} name Such as `attempts_used`. */
export function words(name) {
  const spaced = name.replaceAll("_", " ");
  return spaced.charAt(0).toUpperCase() + spaced.slice(1);
}

/** @param {string} id */
export function subjectOf(id) {
  return id.slice(0, id.lastIndexOf("."));
}
