// Submitting tasks and waiting for them, the same way over HTTP and from inside a task.
import { FINAL, codecFor, resultIn } from "./codec.mjs";
import { queryOptions, queryText } from "./spelling.mjs";

/**
 * @typedef {string | Uint8Array} Payload
 * @typedef {import("./codec.mjs").Codec} Codec
 * @typedef {import("./types.js").SubmitOptions} SubmitOptions
 * @typedef {import("./types.js").WaitOptions} WaitOptions
 * @typedef {Pick<import("./api.mjs").Api, "submit" | "submitAll" | "result" | "outcomes" | "call">} Backend
 */

/**
 * @typedef {object} Submission
 * @property {Record<string, string>} fields the type and the options, under their names in the query
 * @property {string} query the same, encoded
 * @property {string} [idempotencyKey]
 * @property {Record<string, string>} [context]
 */

/** @param {number} [timeout] */
function deadlineOf(timeout = Infinity) {
  if (typeof timeout !== "number" || !(timeout >= 0)) throw new TypeError("timeout must be a number of milliseconds");
  return performance.now() + timeout;
}

export class Handle {
  #backend;
  #codec;

  /**
   * @param {string} id
   * @param {Backend} backend
   * @param {Codec} codec
   * @param {boolean} [duplicate]
   */
  constructor(id, backend, codec, duplicate = false) {
    this.id = id;
    this.duplicate = duplicate;
    this.#backend = backend;
    this.#codec = codec;
  }

  /** @param {WaitOptions} [options] */
  async result({ timeout, signal } = {}) {
    const bytes = await this.#backend.result(this.id, deadlineOf(timeout), signal);
    return this.#codec.decode(bytes, `the result of task ${this.id}`);
  }

  get #path() {
    return `/tasks/${encodeURIComponent(this.id)}`;
  }

  record() {
    return this.#backend.call("GET", this.#path);
  }

  cancel() {
    return this.#backend.call("POST", `${this.#path}/cancel`);
  }

  retry({ cascade = false } = {}) {
    return this.#backend.call("POST", `${this.#path}/retry${cascade ? "?cascade=true" : ""}`, { repeatable: false });
  }

  /**
   * @param {string} name
   * @param {unknown} [value]
   */
  async signal(name, value) {
    const body = codecFor({ raw: value instanceof Uint8Array }).encode(value, "the signal's value");
    await this.#backend.call("POST", `${this.#path}/signals/${encodeURIComponent(name)}`, { body });
  }
}

class Batch {
  #backend;
  #codec;

  /**
   * @param {{id?: string, tasks: string[]}} accepted
   * @param {Backend} backend
   * @param {Codec} codec
   */
  constructor({ id, tasks }, backend, codec) {
    this.id = id;
    this.handles = tasks.map((task) => new Handle(task, backend, codec));
    this.#backend = backend;
    this.#codec = codec;
  }

  /** @param {WaitOptions} [options] */
  async results({ timeout, signal } = {}) {
    const deadline = deadlineOf(timeout);
    const lines = this.id ? await this.#backend.outcomes(this.id, deadline, signal) : [];
    const ended = new Map(lines.filter((it) => FINAL.includes(it.state) && !it.pruned).map((it) => [it.id, it]));
    const results = [];
    for (const { id } of this.handles) {
      const bytes = ended.has(id) ? resultIn(ended.get(id)) : await this.#backend.result(id, deadline, signal);
      results.push(this.#codec.decode(bytes, `the result of task ${id}`));
    }
    return results;
  }
}

/**
 * What lies behind each type, by its `submit`. `rebind` makes it again for another backend.
 * @type {WeakMap<Function, {codec: Codec, submission: Submission, rebind: (backend: () => Backend) => any}>}
 */
export const taskTypes = new WeakMap();

/**
 * @param {string} type
 * @param {Codec} codec
 * @param {() => Backend} findBackend
 * @param {SubmitOptions} [given]
 * @returns {import("./types.js").TaskType<any, any>}
 */
export function makeTaskType(type, codec, findBackend, given = {}) {
  const { idempotencyKey, context, ...options } = given;
  const fields = { ...queryOptions(options), type };
  const submission = { fields, query: queryText(Object.entries(fields)), idempotencyKey, context };

  /** @param {unknown[]} values */
  async function submit(...values) {
    if (values.length > 1) throw new TypeError(`${type} takes one argument: put several in an object`);
    const backend = findBackend();
    const { id, duplicate } = await backend.submit(submission, codec.encode(values[0], "the payload"));
    return new Handle(id, backend, codec, duplicate);
  }
  taskTypes.set(submit, { codec, submission, rebind: (other) => makeTaskType(type, codec, other, given) });

  return {
    type,
    submit,
    async map(items) {
      const payloads = [...items].map((item, index) => codec.encode(item, `item ${index}`));
      const backend = findBackend();
      const batch = payloads.length ? await backend.submitAll(submission, payloads) : { tasks: [] };
      return new Batch(batch, backend, codec);
    },
    options: (more) => makeTaskType(type, codec, findBackend, { ...given, ...more }),
  };
}
