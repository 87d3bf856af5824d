// The package's public side. types.d.ts describes it.
import { format } from "node:util";
import { Api } from "./api.mjs";
import { codecFor } from "./codec.mjs";
import { definitions, runs } from "./registry.mjs";
import { Schedule, listSchedules } from "./schedule.mjs";
import { actOnAll, listTasks, summarise } from "./search.mjs";
import { declaredKeys } from "./spelling.mjs";
import { Handle, makeTaskType, taskTypes } from "./submit.mjs";

export * from "./errors.mjs";
export * from "./steps.mjs";

/** @type {Api | undefined} */
let defaultApi;

function currentBackend() {
  return runs.getStore()?.children ?? (defaultApi ??= new Api());
}

/** @param {import("./types.js").ClientOptions} options */
export function configure(options) {
  defaultApi = new Api(options);
}

/** @returns {import("./types.js").Attempt | undefined} */
export function currentAttempt() {
  return runs.getStore()?.attempt;
}

/**
 * What a handler gets when it is called outside any task, as in a unit test.
 * @param {string} type
 * @returns {import("./types.js").Attempt}
 */
function standInAttempt(type) {
  return {
    ...{ id: "", type, number: 1, key: undefined, settings: {}, pluginSettings: {}, context: {} },
    signal: new AbortController().signal,
    log: (...values) => void process.stderr.write(`${format(...values)}\n`),
    progress() {},
    reason() {},
    markComplete() {},
    async setContext() {},
    async checkpoint() {},
    recall: async () => undefined,
  };
}

/**
 * @param {any[]} parts a name and a declaration, each optional, and the handler
 * @returns {import("./types.js").Task<any, any>}
 */
export function task(...parts) {
  const handler = parts.pop();
  if (typeof handler !== "function") throw new TypeError("the last argument of task() must be the handler");
  const given = typeof parts[0] === "string" ? { ...parts[1], name: parts[0] } : { ...parts[0] };
  const { name = handler.name, raw, ...declaration } = given;
  if (!name) throw new TypeError('a task needs a name: write task("name", handler), or pass a named function');
  const codec = codecFor({ raw });
  definitions.push([name, { handler, codec, keys: declaredKeys(declaration) }]);
  const call = (/** @type {unknown} */ argument) => handler(argument, currentAttempt() ?? standInAttempt(name));
  return Object.assign(call, makeTaskType(name, codec, currentBackend));
}

/**
 * @param {string} type
 * @param {{raw?: boolean}} [options]
 */
export function taskType(type, options) {
  return makeTaskType(type, codecFor(options), currentBackend);
}

export class Client {
  #api;

  /** @param {import("./types.js").ClientOptions} [options] */
  constructor(options) {
    this.#api = new Api(options);
  }

  /**
   * @param {string | {submit: Function}} type
   * @param {{raw?: boolean}} [options]
   * @returns {import("./types.js").TaskType<any, any>}
   */
  task(type, options) {
    if (typeof type === "string") return makeTaskType(type, codecFor(options), () => this.#api);
    const rebind = taskTypes.get(type?.submit)?.rebind;
    if (!rebind) throw new TypeError("client.task() takes a type's name, or what task() returned");
    return rebind(() => this.#api);
  }

  /**
   * @param {string} id
   * @param {{raw?: boolean}} [options]
   */
  handle(id, options) {
    return new Handle(id, this.#api, codecFor(options));
  }

  /**
   * @param {string} name
   * @param {{raw?: boolean}} [options]
   */
  schedule(name, options) {
    return new Schedule(name, this.#api, options);
  }

  schedules() {
    return listSchedules(this.#api);
  }

  tasks(filter = {}) {
    return listTasks(this.#api, filter);
  }

  count(filter = {}) {
    return summarise(this.#api, "/tasks/count", "count", filter);
  }

  failures(filter = {}) {
    return summarise(this.#api, "/failures", "failures", filter);
  }

  cancelAll(filter = {}) {
    return actOnAll(this.#api, "cancel", filter);
  }

  retryAll(filter = {}) {
    return actOnAll(this.#api, "retry", filter);
  }
}
