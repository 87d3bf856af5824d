import { Refused, Suspended, TaskFailed, TaskdError, WaitTimeout } from "./errors.mjs";

/**
 * @typedef {import("./channel.mjs").Message} Message
 * @typedef {import("./submit.mjs").Submission} Submission
 * @typedef {import("./submit.mjs").Payload} Payload
 */

// The connection carries one request at a time, so a long wait must let the handler's other requests through.
const AWAIT_SLICE_MS = 1000;

/** An attempt's requests to taskd. */
export class Children {
  #run;
  /** @type {Promise<unknown>} */
  lastRequest = Promise.resolve();
  /** @type {((answer: Message) => void) | undefined} */
  receive;

  /** @param {import("./attempt.mjs").Run} run */
  constructor(run) {
    this.#run = run;
  }

  #checkRunning() {
    if (!this.#run.returned) return;
    throw new TaskdError(`the handler of task ${this.#run.fields.id} has returned: await this in it, or use a Client`);
  }

  /**
   * @param {string} verb
   * @param {() => Record<string, unknown>} makeFields called when the request's turn has come
   * @param {Payload} [body]
   */
  async request(verb, makeFields, body) {
    this.#checkRunning();
    /** @type {Promise<Message>} */
    const answered = this.lastRequest.then(() => {
      this.#run.channel.send(verb, makeFields(), body);
      return new Promise((resolve) => (this.receive = resolve));
    });
    this.lastRequest = answered.catch(() => {});
    const answer = await answered;
    const { code, status } = answer.fields;
    if (answer.verb === "ok" || code === "failed" || code === "timeout") return answer;
    if (code === "suspended") throw new Suspended(answer.body.toString());
    if (code !== "stopped") throw new Refused(status, answer.body.toString());
    this.#run.stop();
    throw this.#run.signal.reason;
  }

  /** @param {Submission} submission */
  fieldsOf({ fields, idempotencyKey, context }) {
    if (idempotencyKey !== undefined) throw new TypeError("a child takes no idempotencyKey: submit it with a Client");
    if (context) throw new TypeError("a child takes its parent's context: use attempt.setContext()");
    return fields;
  }

  /**
   * @param {Submission} submission
   * @param {Payload} payload
   * @returns {Promise<{id: string, duplicate?: boolean}>}
   */
  async submit(submission, payload) {
    const fields = this.fieldsOf(submission);
    return (await this.request("submit", () => fields, payload)).fields;
  }

  /**
   * @param {Submission} submission
   * @param {Payload[]} payloads
   */
  async submitAll(submission, payloads) {
    const tasks = [];
    for (const payload of payloads) tasks.push((await this.submit(submission, payload)).id);
    return { tasks };
  }

  /**
   * @param {string} id
   * @param {number} deadline
   * @param {AbortSignal} [signal]
   * @returns {Promise<Buffer>}
   */
  async result(id, deadline, signal) {
    const makeFields = () => {
      signal?.throwIfAborted();
      this.#checkRunning();
      return { id, timeoutMs: Math.max(0, Math.min(AWAIT_SLICE_MS, Math.ceil(deadline - performance.now()))) };
    };
    do {
      const { verb, fields, body } = await this.request("await", makeFields);
      if (verb === "ok") return body;
      if (fields.code === "failed") throw new TaskFailed(id, fields.state, body.toString());
    } while (performance.now() < deadline);
    throw new WaitTimeout(`task ${id} has not ended yet`);
  }

  async call() {
    throw new TaskdError("a child is read, cancelled, retried and signalled over HTTP: use client.handle(id)");
  }

  async outcomes() {
    return [];
  }
}
