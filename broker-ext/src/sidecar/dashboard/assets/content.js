// Shows what agents wrote. JSON is laid out without being parsed, so 64-bit integers stay exact.

import { h } from "./dom.js";
import { size } from "./format.js";

/** A string, which may be cut short, an empty array or object, or one mark. */
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"?|\{\}|\[\]|[{}[\],:]/gs;
const INDENT_MAX = 24;

/** @param {string} json */
function indented(json) {
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, INDENT_MAX)))}`;
  return json.replace(TOKEN, (token) => {
    if (token === "{" || token === "[") {
      depth += 1;
      return token + line();
    }
    if (token === "}" || token === "]") {
      depth -= 1;
      return line() + token;
    }
    if (token === ",") return token + line();
    return token === ":" ? ": " : token;
  });
}

/** @param {string} json A string loses its quotes and escapes. */
export function plain(json) {
  try {
    return json.startsWith('"') ? String(JSON.parse(json)) || json : json;
  } catch {
    return json;
  }
}

/**
 * @param {string} label
 * @param {Excerpt} excerpt
 */
export function content(label, { text, bytes, binary, clipped }) {
  const isText = text.startsWith('"');
  const kind = binary ? "raw bytes, in hex" : isText ? "text" : "JSON";
  const about = `${kind} · ${size(bytes)}${clipped ? " · only the start is shown" : ""}`;
  const shown = binary ? text.replace(/../g, "$& ") : isText ? plain(text) : indented(text);
  return h(
    "figure.content",
    { key: label },
    h("figcaption", null, h("b", null, label), h("span", { class: clipped && "warn" }, about)),
    h("pre", { tabindex: 0, role: "group", "aria-label": label }, shown),
  );
}
