// Finding tasks by a filter, and acting on those found.
import { Incomplete } from "./errors.mjs";
import { queryOptions, queryText } from "./spelling.mjs";

/**
 * @typedef {import("./api.mjs").Api} Api
 * @typedef {import("./types.js").Filter & Record<string, unknown>} Filter
 */

const PAGE_MAX = 1000;

/**
 * A value that is missing becomes an empty one, which a cancel or a retry refuses: leaving it out would widen them.
 * @param {Filter} filter
 */
function spelt(filter) {
  const pairs = Object.entries(filter).flatMap(([name, value]) => {
    if (name !== "context") return Object.entries(queryOptions({ [name]: value ?? "" }));
    const fields = Object.entries(value ?? {});
    if (!fields.length) return [[name, ""]];
    return fields.map(([field, it]) => [`context.${field.replace(/^x-context-/i, "")}`, String(it ?? "")]);
  });
  return /** @type {[string, string][]} */ (pairs);
}

/**
 * @param {Api} api
 * @param {string} path
 * @param {Filter} filter
 */
function read(api, path, filter) {
  return api.call("GET", `${path}?${queryText(spelt(filter).filter(([, text]) => text))}`);
}

/**
 * @param {Api} api
 * @param {Filter & {limit?: number}} filter
 */
export async function listTasks(api, { limit = PAGE_MAX, ...filter }) {
  const records = [];
  for (let cursor = ""; cursor !== null && records.length < limit; ) {
    const page = await read(api, "/tasks", { ...filter, limit: Math.min(limit - records.length, PAGE_MAX), cursor });
    records.push(...page.tasks);
    cursor = page.next;
  }
  return records;
}

/**
 * @param {Api} api
 * @param {string} path
 * @param {string} member
 * @param {Filter} filter
 */
export async function summarise(api, path, member, filter) {
  const answer = await read(api, path, filter);
  if (answer.partial) throw new Incomplete(answer[member]);
  return answer[member];
}

/**
 * @param {Api} api
 * @param {string} action
 * @param {Filter} filter
 */
export async function actOnAll(api, action, filter) {
  return api.call("POST", `/tasks/${action}?${queryText(spelt(filter))}`, { repeatable: false });
}
