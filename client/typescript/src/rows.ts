// Turns a row into one line of JSON without losing a digit. Errors never quote a value.

/** A decimal that is sent as a JSON number, digit for digit. */
export class Decimal {
  readonly #text: string;

  constructor(text: string) {
    if (typeof text !== "string" || !/^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/.test(text)) {
      throw new TypeError('a Decimal takes a string written like a JSON number, such as "-19.99"');
    }
    this.#text = text;
  }

  toString(): string {
    return this.#text;
  }

  toJSON(): string {
    return this.#text;
  }
}

/** An object, or one JSON object as text. */
export type Row = object | string;

export const utf8 = new TextEncoder();

export function encodeRow(row: Row): Uint8Array {
  if (row instanceof Uint8Array) throw new TypeError("a row cannot be bytes; use sendBatch");
  const text = typeof row === "string" ? checked(row) : encode(row, "");
  if (!text?.startsWith("{")) throw new TypeError("a row must be one JSON object; use sendBatch for several");
  return utf8.encode(text + "\n");
}

/** Checks raw JSON, because a broken row could run into its neighbours. */
function checked(text: string): string | undefined {
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  // Half a surrogate pair becomes an escape, for the gateway to refuse, rather than U+FFFD.
  return text.trim().replace(/[\r\n]/g, " ").replace(/\p{Surrogate}/gu, (half) => JSON.stringify(half).slice(1, -1));
}

/** Like JSON.stringify, but what that would turn into null or {} is kept or refused. */
function encode(value: unknown, field: string): string | undefined {
  switch (typeof value) {
    case "bigint":
      return value.toString();
    case "number":
      return Number.isFinite(value) ? String(value) : `"${value}"`;
    case "object":
      return value === null ? "null" : encodeObject(value, field);
    default:
      return JSON.stringify(value);
  }
}

function encodeObject(value: object, field: string): string | undefined {
  if (value instanceof Decimal) return value.toString();
  if (value instanceof Uint8Array) return `"${hex(value)}"`;
  if (value instanceof Date && Number.isNaN(value.getTime())) throw unfit(field, "an invalid Date");
  if ("toJSON" in value && typeof value.toJSON === "function") {
    return encode((value as { toJSON(): unknown }).toJSON(), field);
  }
  if (Array.isArray(value) || value instanceof Set) {
    return `[${Array.from(value as Iterable<unknown>, (item) => encode(item, field) ?? "null").join()}]`;
  }
  const kind = Object.prototype.toString.call(value).slice(8, -1);
  if (kind !== "Object" && !(value instanceof Map)) throw unfit(field, `a ${kind}`);
  const members: string[] = [];
  for (const [name, member] of value instanceof Map ? (value as Map<unknown, unknown>) : Object.entries(value)) {
    if (typeof name !== "string") throw unfit(field, "a Map with a key that is not a string");
    const text = encode(member, name);
    if (text !== undefined) members.push(`${JSON.stringify(name)}:${text}`);
  }
  return `{${members.join()}}`;
}

function unfit(field: string, what: string): TypeError {
  return new TypeError(`${field ? `field "${field}"` : "the row"} is ${what}, which has no JSON form; convert it first`);
}

export function hex(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
