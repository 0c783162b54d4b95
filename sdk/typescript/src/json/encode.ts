import { InvalidInput } from "../errors.js";
import { fits64Bits } from "./range.js";

const DEPTH_MAX = 100;

/** JSON text for `value`. What `JSON.stringify` would drop or change is refused, by its path. */
export function encode(field: string, value: unknown): string {
  return new Encoder(field).value(value);
}

class Encoder {
  readonly #path: (string | number)[] = [];
  readonly #parents: object[] = [];

  constructor(readonly field: string) {}

  value(value: unknown, converted = false): string {
    switch (typeof value) {
      case "string":
        return this.#text(value, "has");
      case "boolean":
        return String(value);
      case "number":
        if (!Number.isFinite(value)) this.#refuse(`is ${value}, and JSON numbers are finite`);
        // Bare digits would be read back as an exact integer, which this double is not.
        return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
      case "bigint":
        if (!fits64Bits(value)) this.#refuse("is wider than 64 bits; send it as a string");
        return String(value);
      case "object":
        return value === null ? "null" : this.#object(value, converted);
      default:
        return this.#refuse(
          `is ${value === undefined ? "undefined" : `a ${typeof value}`}, which JSON cannot hold`,
        );
    }
  }

  #object(value: object, converted: boolean): string {
    if (ArrayBuffer.isView(value)) {
      this.#refuse("is binary; only a whole Uint8Array is sent raw, so use an array or base64");
    }
    const kind = Object.prototype.toString.call(value).slice(8, -1);
    if (kind === "Date" && Number.isNaN(Number(value))) this.#refuse("is an invalid Date");
    if (!converted && "toJSON" in value && typeof value.toJSON === "function") {
      return this.value(value.toJSON(), true);
    }
    if (kind !== "Array" && (kind !== "Object" || Symbol.iterator in value)) {
      const name = value.constructor?.name || kind;
      this.#refuse(`is of type ${name}, which JSON cannot hold; use a plain object or an array`);
    }
    if (this.#parents.includes(value)) this.#refuse("is circular");
    if (this.#parents.push(value) > DEPTH_MAX) {
      this.#refuse(`is nested more than ${DEPTH_MAX} levels deep`);
    }
    const text = Array.isArray(value) ? this.#items(value) : this.#members(value);
    this.#parents.pop();
    return text;
  }

  #items(items: unknown[]): string {
    return `[${Array.from(items, (item, index) => this.#child(index, item)).join(",")}]`;
  }

  #members(object: object): string {
    const members: string[] = [];
    for (const [key, member] of Object.entries(object)) {
      if (member === undefined) continue;
      members.push(`${this.#text(key, "has a key with")}:${this.#child(key, member)}`);
    }
    return `{${members.join(",")}}`;
  }

  #child(step: string | number, value: unknown): string {
    this.#path.push(step);
    const text = this.value(value);
    this.#path.pop();
    return text;
  }

  #text(text: string, has: string): string {
    if (!text.isWellFormed()) this.#refuse(`${has} a lone surrogate, which is not Unicode text`);
    return JSON.stringify(text);
  }

  #refuse(why: string): never {
    const steps = this.#path.slice(0, 12).map((step) => `[${JSON.stringify(step)}]`);
    const path = steps.join("") + (this.#path.length > steps.length ? "…" : "");
    throw new InvalidInput(`${this.field}${path} ${why}`, { field: this.field });
  }
}
