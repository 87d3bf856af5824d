// Schedules that are made at run time, or operated, over HTTP.
import { codecFor } from "./codec.mjs";
import { queryOptions, queryText } from "./spelling.mjs";
import { Handle } from "./submit.mjs";

/** @typedef {import("./api.mjs").Api} Api */

/** @param {Record<string, unknown>} options */
function queryOf(options) {
  return queryText(Object.entries(queryOptions(options)));
}

/** @param {Api} api */
export async function listSchedules(api) {
  const schedules = [];
  for (let cursor = ""; cursor !== null; ) {
    const page = await api.call("GET", `/schedules?${queryOf({ cursor })}`);
    schedules.push(...page.schedules);
    cursor = page.next;
  }
  return schedules;
}

export class Schedule {
  #api;
  #path;
  #codec;

  /**
   * @param {string} name
   * @param {Api} api
   * @param {{raw?: boolean}} [options]
   */
  constructor(name, api, options) {
    this.name = name;
    this.#api = api;
    this.#path = `/schedules/${encodeURIComponent(name)}`;
    this.#codec = codecFor(options);
  }

  /**
   * @param {unknown} type
   * @param {Record<string, unknown>} keys
   * @param {unknown} [payload]
   */
  async set(type, keys, payload) {
    const body = payload === undefined ? "" : this.#codec.encode(payload, "the payload");
    return this.#api.call("PUT", `${this.#path}?${queryOf({ ...keys, type })}`, { body });
  }

  record() {
    return this.#api.call("GET", this.#path);
  }

  async delete() {
    await this.#api.call("DELETE", this.#path);
  }

  /** @param {Date | string} [scheduledFor] */
  async run(scheduledFor) {
    const target = `${this.#path}/run?${queryOf({ for: scheduledFor })}`;
    const { id } = await this.#api.call("POST", target, { repeatable: false });
    return new Handle(id, this.#api, this.#codec);
  }

  pause() {
    return this.#api.call("POST", `${this.#path}/pause`);
  }

  resume() {
    return this.#api.call("POST", `${this.#path}/resume`);
  }
}
