import { randomUUID } from "node:crypto";
import { fits64Bits } from "./range.js";

/** 2^53 has 16 digits and starts with 9. Fences have 16 too, and must not cost the slow path. */
const MAYBE_WIDE = /(?<![\d.])(?:\d{17}|9\d{15})/;

/** `JSON.parse`, except that a 64-bit integer which a number cannot hold becomes a bigint. */
export function decode(text: string): unknown {
  if (!MAYBE_WIDE.test(text)) return JSON.parse(text);
  // Node 20 shows a reviver no source text, so these integers pass as strings with a random mark.
  const mark = randomUUID();
  const token = /"|-?\d[\d.eE+-]*/g;
  let [marked, copied] = ["", 0];
  for (let found = token.exec(text); found; found = token.exec(text)) {
    if (found[0] === '"') {
      token.lastIndex = endOfString(text, token.lastIndex);
    } else if (needsBigint(found[0])) {
      marked += `${text.slice(copied, found.index)}"${mark}${found[0]}"`;
      copied = token.lastIndex;
    }
  }
  if (marked === "") return JSON.parse(text);
  return JSON.parse(marked + text.slice(copied), (_, value) =>
    typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value,
  );
}

/** An integer wider than 64 bits is always a double's own spelling, so it stays a number. */
function needsBigint(literal: string): boolean {
  if (!/^-?\d{16,20}$/.test(literal)) return false;
  return !Number.isSafeInteger(Number(literal)) && fits64Bits(BigInt(literal));
}

function endOfString(text: string, from: number): number {
  for (let quote = text.indexOf('"', from); quote >= 0; quote = text.indexOf('"', quote + 1)) {
    let slashes = 0;
    while (text[quote - slashes - 1] === "\\") slashes++;
    if (slashes % 2 === 0) return quote + 1;
  }
  return text.length;
}
