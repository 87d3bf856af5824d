// Submitting tasks and waiting for them, the same way over HTTP and from inside a task.
import { queryOptions } from "./spelling.mjs";

/**
 * @typedef {string | Uint8Array} Payload
 * @typedef {import("./codec.mjs").Codec} Codec
 * @typedef {import("./types.js").SubmitOptions} SubmitOptions
 * @typedef {import("./types.js").WaitOptions} WaitOptions
 * @typedef {Pick<import("./api.mjs").Api, "submit" | "submitAll" | "result" | "record" | "cancel">} Backend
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
   */
  constructor(id, backend, codec) {
    this.id = id;
    this.#backend = backend;
    this.#codec = codec;
  }

  /** @param {WaitOptions} [options] */
  async result({ timeout, signal } = {}) {
    const bytes = await this.#backend.result(this.id, deadlineOf(timeout), signal);
    return this.#codec.decode(bytes, `the result of task ${this.id}`);
  }

  record() {
    return this.#backend.record(this.id);
  }

  cancel() {
    return this.#backend.cancel(this.id);
  }
}

class Batch {
  /**
   * @param {string | undefined} id
   * @param {Handle[]} handles
   */
  constructor(id, handles) {
    this.id = id;
    this.handles = handles;
  }

  /** @param {WaitOptions} [options] */
  async results({ timeout, signal } = {}) {
    const deadline = deadlineOf(timeout);
    const results = [];
    for (const handle of this.handles) {
      results.push(await handle.result({ timeout: Math.max(0, deadline - performance.now()), signal }));
    }
    return results;
  }
}

/** How to make each type again for another backend. */
export const rebinders = /** @type {WeakMap<Function, (backend: () => Backend) => any>} */ (new WeakMap());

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
  const query = Object.entries(fields).map((pair) => pair.map(encodeURIComponent).join("=")).join("&");
  const submission = { fields, query, idempotencyKey, context };

  /** @param {unknown[]} values */
  async function submit(...values) {
    if (values.length > 1) throw new TypeError(`${type} takes one argument: put several in an object`);
    const backend = findBackend();
    const { id } = await backend.submit(submission, codec.encode(values[0], "the payload"));
    return new Handle(id, backend, codec);
  }
  rebinders.set(submit, (other) => makeTaskType(type, codec, other, given));

  return {
    type,
    submit,
    async map(items) {
      const payloads = [...items].map((item, index) => codec.encode(item, `item ${index}`));
      const backend = findBackend();
      const batch = payloads.length ? await backend.submitAll(submission, payloads) : { tasks: [] };
      return new Batch(batch.id, batch.tasks.map((id) => new Handle(id, backend, codec)));
    },
    options: (more) => makeTaskType(type, codec, findBackend, { ...given, ...more }),
  };
}
