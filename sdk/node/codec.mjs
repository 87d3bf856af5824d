// Payloads and results. The built-in JSON rounds large integers, and turns NaN into null and a Map into {};
// here such a value is either carried whole or refused. An error says where, but never quotes a value.
import { isUtf8 } from "node:buffer";
import { TaskFailed } from "./errors.mjs";

/** @typedef {{encode: (value: unknown, what: string) => string | Uint8Array, decode: typeof decodeJson}} Codec */

export const FINAL = ["SUCCEEDED", "FAILED", "TIMED_OUT", "CANCELLED", "DISCARDED"];
const MAY_BE_TOO_LARGE = /\d{16}|\d[eE]\+?\d{3}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d+([.eE][-+.\deE]*)?/g;
const TASK_ID = /^[0-7][0-9A-HJKMNP-TV-Z]{12}$/;
const GATHERED_MEMBERS = ["id", "state", "result", "resultBase64", "error", "pruned"];

class Unencodable extends Error {
  path = "";
}

/** @param {string} text */
function parse(text) {
  const value = JSON.parse(text);
  if (!MAY_BE_TOO_LARGE.test(text)) return value;

  // A reviver sees only the rounded number, so large integers reach it as marked strings.
  const mark = crypto.randomUUID();
  const marked = text.replace(STRING_OR_NUMBER, (token, fraction) => {
    if (token[0] === '"') return token;
    if (!fraction) return Number.isSafeInteger(Number(token)) ? token : `"${mark}${token}"`;
    if (!Number.isFinite(Number(token))) throw new RangeError("holds a number that is too large for JavaScript");
    return token;
  });
  if (marked === text) return value;
  return JSON.parse(marked, (_, it) => (typeof it === "string" && it.startsWith(mark) ? BigInt(it.slice(36)) : it));
}

/**
 * Strict, since a user's own object may well have an id and a state, and end in a line feed.
 * @param {any} line
 */
function isGathered(line) {
  if (!Object.keys(line).every((name) => GATHERED_MEMBERS.includes(name))) return false;
  return typeof line.id === "string" && TASK_ID.test(line.id) && (FINAL.includes(line.state) || line.pruned === true);
}

/**
 * What `gather` makes: a line for each task, with its id and how it ended.
 * @param {string} text
 */
function gathered(text) {
  if (!text.endsWith("}\n")) return undefined;
  try {
    const lines = text.trimEnd().split("\n").map(parse);
    return lines.every(isGathered) ? lines : undefined;
  } catch {
    return undefined;
  }
}

/**
 * @param {Buffer} bytes
 * @param {string} what
 * @returns {any}
 */
function decodeJson(bytes, what) {
  if (bytes.length === 0) return undefined;
  if (!isUtf8(bytes)) throw new SyntaxError(`${what} is not JSON, nor even UTF-8; use raw: true for bytes`);
  const text = bytes.toString();
  let problem;
  try {
    return gathered(text) ?? parse(text);
  } catch (error) {
    const place = / at position \d+/.exec(String(error))?.[0] ?? "";
    problem = error instanceof RangeError ? error.message : `is not JSON${place}; use raw: true for plain text`;
  }
  throw new SyntaxError(`${what} ${problem}`);
}

/** @param {number} number */
function stringifyNumber(number) {
  if (!Number.isFinite(number)) throw new Unencodable("is not a finite number");
  const size = Math.abs(number);
  if (size <= Number.MAX_SAFE_INTEGER) return String(number);
  if (size <= 2 ** 64) throw new Unencodable("is past 2^53, where a number may have been rounded; use a BigInt");
  return number.toExponential();
}

/**
 * @param {any} object
 * @param {object[]} ancestors
 */
function stringifyMembers(object, ancestors) {
  const isArray = Array.isArray(object);
  let text = "";
  for (const name of isArray ? object.keys() : Object.keys(object)) {
    const member = object[name];
    if (member === undefined && !isArray) continue;
    try {
      text += `${text && ","}${isArray ? "" : `${JSON.stringify(name)}:`}${stringify(member, ancestors)}`;
    } catch (error) {
      if (error instanceof Unencodable) error.path = (isArray ? `[${name}]` : `.${name}`) + error.path;
      throw error;
    }
  }
  return isArray ? `[${text}]` : `{${text}}`;
}

/**
 * @param {any} given
 * @param {object[]} ancestors
 * @returns {string}
 */
function stringify(given, ancestors) {
  if (given instanceof Date && Number.isNaN(given.getTime())) throw new Unencodable("is an invalid Date");
  const converts = typeof given === "object" && typeof given?.toJSON === "function" && !ArrayBuffer.isView(given);
  const value = converts ? given.toJSON() : given;
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "number") return stringifyNumber(value);
  if (value === null || typeof value === "boolean" || typeof value === "bigint") return String(value);

  const kind = Object.prototype.toString.call(value).slice(8, -1);
  if (kind !== "Object" && kind !== "Array") throw new Unencodable(`is of type ${kind}, which JSON does not have`);
  if (ancestors.includes(value)) throw new Unencodable("contains itself");
  ancestors.push(value);
  const text = stringifyMembers(value, ancestors);
  ancestors.pop();
  return text;
}

/** @type {Codec} */
const json = {
  decode: decodeJson,
  encode(value, what) {
    try {
      return value === undefined ? "" : stringify(value, []);
    } catch (error) {
      if (!(error instanceof Unencodable)) throw error;
      throw new TypeError(`${what} cannot be encoded as JSON: value${error.path} ${error.message}`);
    }
  },
};

/** @type {Codec} */
const raw = {
  decode: (bytes) => bytes,
  encode(value = "", what) {
    if (typeof value === "string") return value;
    // A copy, since the caller may reuse the buffer while the request waits for its turn.
    if (value instanceof Uint8Array) return Buffer.from(value);
    throw new TypeError(`${what} is raw, so it must be a Buffer, a Uint8Array or a string`);
  },
};

/** @param {{raw?: boolean}} [options] */
export function codecFor(options) {
  return options?.raw ? raw : json;
}

/**
 * The lines that say how the tasks of a batch have ended. Together they may be too long for one string.
 * @param {Buffer} body
 */
export function outcomeLines(body) {
  const lines = [];
  for (let start = 0, end; (end = body.indexOf("\n", start)) >= 0; start = end + 1) {
    lines.push(JSON.parse(body.toString("utf8", start, end)));
  }
  return lines;
}

/** @param {{id: string, state?: string, result?: string, resultBase64?: string, error?: string}} line */
export function resultIn({ id, state = "gone", result = "", resultBase64, error = "" }) {
  if (state !== "SUCCEEDED") throw new TaskFailed(id, state, error);
  return resultBase64 ? Buffer.from(resultBase64, "base64") : Buffer.from(result);
}
