// Turns JavaScript's spelling of keys and options into taskd's. taskd checks them.
import { codecFor } from "./codec.mjs";

const DURATION = /^(timeout|delay|expires|kill-after|fixed-rate|.*[-.]delay|keep-.*|await-termination-period)$/;

/** @param {string} name */
function dashed(name) {
  return name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
}

/**
 * @param {string} key
 * @param {any} value
 * @returns {string}
 */
function textOf(key, value) {
  if (typeof value === "number" && DURATION.test(key)) return `${Math.ceil(value)}ms`;
  if (value instanceof Date) return value.toISOString();
  if (Array.isArray(value)) return value.map((item) => textOf(key, item)).join(",");
  if (typeof value !== "object" && typeof value !== "function") return String(value);
  const name = value?.type ?? value?.id;
  if (typeof name !== "string") throw new TypeError(`${key} must be text, a number, a Date, a task or a handle`);
  return name;
}

/**
 * A batch of children has no id of its own, nor has an empty one.
 * @param {any} after
 * @returns {unknown[]}
 */
function parentsOf(after) {
  return [after ?? []].flat().flatMap((parent) => (parent?.id ? parent : (parent?.handles ?? parent)));
}

/**
 * @param {Record<string, unknown>} options
 * @returns {Record<string, string>}
 */
export function queryOptions({ after, ...others }) {
  const parents = parentsOf(after);
  const options = parents.length ? { ...others, after: parents } : others;
  const given = Object.entries(options).filter(([, value]) => value !== undefined && value !== null);
  return Object.fromEntries(given.map(([name, value]) => [dashed(name), textOf(dashed(name), value)]));
}

/**
 * The names of settings are the user's own, and stay as they are.
 * @param {string} key
 * @param {any} value
 * @returns {[string, string][]}
 */
function flatten(key, value) {
  const isSetting = /^settings(\.|$)/.test(key);
  if (value === undefined || value === null) return [];
  if (key === "payload" && typeof value !== "string") {
    return [[key, String(codecFor().encode(value, "a schedule's payload"))]];
  }
  if (Array.isArray(value)) return value.flatMap((item, index) => flatten(`${key}[${index}]`, item));
  if (Object.getPrototypeOf(value) !== Object.prototype || key === "then" || key === "on-failure") {
    return [[key, textOf(isSetting ? "a setting" : key, value)]];
  }
  return Object.entries(value).flatMap(([name, it]) => flatten(`${key}.${isSetting ? name : dashed(name)}`, it));
}

/** @param {Record<string, unknown>} declaration */
export function declaredKeys(declaration) {
  const keyOf = (/** @type {string} */ name) => (name === "maxAttempts" ? "retry.max-attempts" : dashed(name));
  return Object.fromEntries(Object.entries(declaration).flatMap(([name, value]) => flatten(keyOf(name), value)));
}

/** @param {[string, string][]} pairs */
export function queryText(pairs) {
  return pairs.map((pair) => pair.map(encodeURIComponent).join("=")).join("&");
}
