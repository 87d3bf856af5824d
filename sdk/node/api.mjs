// taskd's HTTP routes, and the rule for when a request may be sent again.
import { validateHeaderName, validateHeaderValue } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { FINAL, outcomeLines } from "./codec.mjs";
import { OutcomeUnknown, Refused, TaskFailed, Unreachable, WaitTimeout } from "./errors.mjs";
import { Pool, header } from "./http.mjs";

/**
 * @typedef {import("./submit.mjs").Submission} Submission
 * @typedef {import("./submit.mjs").Payload} Payload
 * @typedef {import("./http.mjs").Reply} Reply
 * @typedef {(rest: string) => Promise<Buffer>} Get
 */

const WAIT_SLICE_MS = 30_000;
const CONTEXT_HEADER = /^(traceparent|tracestate|baggage|x-request-id|x-context-.+)$/i;
const CURED_BY_WAITING = /^(ECONN|ETIMEDOUT|EHOSTUNREACH|ENETUNREACH|EAI_AGAIN|ENOTFOUND|EADDRNOTAVAIL|EPIPE)/;

/**
 * @param {string} name
 * @param {string} value
 */
function headerLine(name, value) {
  validateHeaderName(name);
  validateHeaderValue(name, Buffer.from(value).toString("latin1"));
  return `${name}: ${value}\r\n`;
}

/**
 * The error for a reply, and the least wait before the request may be sent again, if it may.
 * @param {Reply} reply
 * @returns {{error: Error, waitMs?: number, isDuplicate?: boolean}}
 */
function refusal({ status, head, body }) {
  const isFromTaskd = header(head, "content-type")?.startsWith("application/problem+json");
  if (status >= 500 && !isFromTaskd) return { error: new OutcomeUnknown(`a proxy answered ${status}`), waitMs: 0 };
  const problem = isFromTaskd ? JSON.parse(body.toString()) : {};
  const error = new Refused(status, problem.detail ?? `the server answered ${status}`);
  if (problem.duplicate) return { error, isDuplicate: true };
  const isPassing = status === 503 || (status === 429 && !problem.onRejected);
  return { error, waitMs: isPassing ? Number(header(head, "retry-after")) * 1000 || 0 : undefined };
}

/**
 * A bad certificate, for one, stays bad.
 * @param {unknown} error
 */
function mayPass(error) {
  if (!(error instanceof Unreachable)) return error instanceof OutcomeUnknown;
  const { code } = /** @type {NodeJS.ErrnoException} */ (error.cause);
  return !code || CURED_BY_WAITING.test(code);
}

export class Api {
  #prefix;
  #headers;
  #retryForMs;
  #requests;
  // Apart, so that callers who wait never keep others from submitting.
  #waits;

  /** @param {import("./types.js").ClientOptions} [options] */
  constructor({ url, token = process.env.TASKD_TOKEN, retryFor = 30_000, maxConnections = 128 } = {}) {
    const address = url ?? (process.env.TASKD_URL || "http://localhost:8080");
    if (!/^https?:\/\//i.test(address) || !URL.canParse(address)) {
      throw new TypeError("taskd's URL (TASKD_URL) must look like http://localhost:8080");
    }
    if (!(maxConnections >= 1)) throw new RangeError("maxConnections must be 1 or more");
    const parsed = new URL(address);
    this.#prefix = parsed.pathname.replace(/\/+$/, "");
    this.#headers = headerLine("Host", parsed.host);
    if (token) this.#headers += headerLine("Authorization", `Bearer ${token.trim()}`);
    this.#retryForMs = retryFor;
    this.#requests = new Pool(parsed, maxConnections);
    this.#waits = new Pool(parsed, maxConnections);
  }

  /**
   * @param {string} method
   * @param {string} target
   * @param {{body?: Payload, headers?: string, repeatable?: boolean, pool?: Pool, signal?: AbortSignal}} options
   */
  async #request(method, target, { body = "", headers = "", repeatable = true, pool = this.#requests, signal }) {
    const length = `Content-Length: ${Buffer.byteLength(body)}\r\n`;
    const head = `${method} ${this.#prefix}${target} HTTP/1.1\r\n${this.#headers}${headers}${length}\r\n`;
    let deadline, unanswered;
    for (let backoffMs = 20; ; backoffMs = Math.min(backoffMs * 2, 1000)) {
      let error, waitMs, isDuplicate;
      try {
        const reply = await pool.send(head, body, signal);
        if (reply.status < 300) return reply.body;
        ({ error, waitMs, isDuplicate } = refusal(reply));
        // The try that got no answer has succeeded.
        if (unanswered && isDuplicate) return Buffer.alloc(0);
      } catch (thrown) {
        signal?.throwIfAborted();
        error = thrown;
        if (mayPass(error)) waitMs = 0;
      }
      if (error instanceof OutcomeUnknown && method === "POST") {
        unanswered = error;
        if (!repeatable) {
          const advice = "the task may have been stored; with an idempotencyKey it is safe to send again";
          throw new OutcomeUnknown(`${error.message}: ${advice}`, { cause: error });
        }
      }
      if (waitMs === undefined) throw error;
      deadline ??= performance.now() + this.#retryForMs;
      waitMs += backoffMs * (0.5 + Math.random() / 2);
      // A later refusal says nothing of what became of an earlier try.
      if (performance.now() + waitMs > deadline) throw unanswered ?? error;
      await sleep(waitMs, undefined, { signal });
    }
  }

  /**
   * @param {string} path
   * @param {Submission} submission
   * @param {Payload} body
   */
  async #post(path, { query, context, idempotencyKey }, body) {
    let headers = idempotencyKey === undefined ? "" : headerLine("Idempotency-Key", idempotencyKey);
    for (const name in context) {
      headers += headerLine(CONTEXT_HEADER.test(name) ? name : `x-context-${name}`, context[name]);
    }
    const answer = await this.#request("POST", path + query, { body, headers, repeatable: Boolean(idempotencyKey) });
    return JSON.parse(answer.toString());
  }

  /**
   * @param {Submission} submission
   * @param {Payload} payload
   * @returns {Promise<{id: string, duplicate?: boolean}>}
   */
  submit(submission, payload) {
    return this.#post("/tasks?", submission, payload);
  }

  /**
   * @param {Submission} submission
   * @param {Payload[]} payloads
   * @returns {Promise<{id?: string, tasks: string[]}>}
   */
  submitAll(submission, payloads) {
    if (payloads.every((payload) => typeof payload === "string" && /^[^\r\n]+$/.test(payload))) {
      return this.#post("/batches?", submission, payloads.join("\n"));
    }
    const lines = payloads.map((payload) => `{"payloadBase64":"${Buffer.from(payload).toString("base64")}"}`);
    return this.#post("/batches?format=json&", submission, lines.join("\n"));
  }

  /**
   * For any other route. An empty answer gives undefined.
   * @param {string} method
   * @param {string} target
   * @param {{body?: Payload, repeatable?: boolean}} [options]
   */
  async call(method, target, options = {}) {
    const answer = await this.#request(method, target, options);
    return answer.length ? JSON.parse(answer.toString()) : undefined;
  }

  /**
   * @param {string} id
   * @param {number} deadline on the clock of performance.now()
   * @param {AbortSignal} [signal]
   */
  result(id, deadline, signal) {
    return this.#await(`/tasks/${encodeURIComponent(id)}`, `task ${id}`, deadline, signal, (record, get) => {
      const { state, result, error = "" } = record;
      if (state === "SUCCEEDED") return result === undefined ? get("/result") : Buffer.from(result);
      if (FINAL.includes(state)) throw new TaskFailed(id, state, error);
      return undefined;
    });
  }

  /**
   * Waits for all of a batch's tasks, and gives a line for each.
   * @param {string} id
   * @param {number} deadline
   * @param {AbortSignal} [signal]
   */
  async outcomes(id, deadline, signal) {
    const path = `/batches/${encodeURIComponent(id)}`;
    const take = (/** @type {any} */ { done }, /** @type {Get} */ get) => (done ? get("/results") : undefined);
    return outcomeLines(await this.#await(path, `batch ${id}`, deadline, signal, take));
  }

  /**
   * Asks for a record until `take` gives something.
   * @param {string} path
   * @param {string} subject
   * @param {number} deadline
   * @param {AbortSignal | undefined} signal
   * @param {(record: any, get: Get) => Promise<Buffer> | Buffer | undefined} take
   */
  async #await(path, subject, deadline, signal, take) {
    const leftMs = () => Math.max(0, Math.ceil(deadline - performance.now()));
    // taskd answers at the deadline. The timer is for when it is down, or all connections are taken.
    const overdue = new AbortController();
    const giveUp = () => overdue.abort();
    const timer = leftMs() < 2 ** 30 ? setTimeout(giveUp, leftMs() + 1000) : undefined;
    signal?.throwIfAborted();
    signal?.addEventListener("abort", giveUp);
    try {
      const options = { pool: this.#waits, signal: timer || signal ? overdue.signal : undefined };
      do {
        const target = `${path}?wait=${Math.min(leftMs(), WAIT_SLICE_MS)}ms`;
        const record = JSON.parse(String(await this.#request("GET", target, options)));
        const taken = take(record, (rest) => this.#request("GET", path + rest, options));
        if (taken) {
          clearTimeout(timer);
          return await taken;
        }
      } while (leftMs() > 0);
    } catch (error) {
      signal?.throwIfAborted();
      if (!overdue.signal.aborted) throw error;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", giveUp);
    }
    throw new WaitTimeout(`${subject} has not ended yet`);
  }
}
