// HTTP/1.1 on kept connections. fetch and node:http cost several times what taskd spends on a task, and do not say
// whether a request that failed was ever sent.
import net from "node:net";
import tls from "node:tls";
import { OutcomeUnknown, Unreachable } from "./errors.mjs";
import { Input, writeTogether } from "./stream.mjs";

/** @typedef {{status: number, head: string, body: Buffer}} Reply `head` is in lower case. */

const LINE_END = Buffer.from("\r\n");
const HEAD_END = Buffer.from("\r\n\r\n");
const CONNECT_TIMEOUT_MS = 10_000;
const SILENCE_TIMEOUT_MS = 60_000;
// Below taskd's own limit and those of common proxies, so that a request does not cross their close.
const IDLE_MAX_MS = 4_000;
// After this long, the event loop may have been too busy to notice that the other side has closed.
const IDLE_UNCHECKED_MS = 2;

/**
 * @param {string} head
 * @param {string} name
 */
export function header(head, name) {
  const start = head.indexOf(`\r\n${name}:`);
  if (start < 0) return undefined;
  const end = head.indexOf("\r\n", start + 2);
  return head.slice(start + name.length + 3, end < 0 ? undefined : end).trim();
}

/**
 * Yields whenever it needs more input, and is told whether the input has ended.
 * @param {Input} input
 * @returns {Generator<void, Reply, boolean>}
 */
function* readReply(input) {
  let head, body, line;
  while ((head = input.takeUntil(HEAD_END)?.toLowerCase()) === undefined) yield;
  if (!head.startsWith("http/1.")) throw new Error("the answer is not HTTP");
  const status = Number(head.slice(9, 12));
  if (status < 200) return yield* readReply(input);

  const length = status === 204 ? "0" : header(head, "content-length");
  if (length !== undefined) {
    if (!/^\d+$/.test(length)) throw new Error("the answer has a bad length");
    while (!(body = input.takeBytes(Number(length)))) yield;
    return { status, head, body };
  }
  if (header(head, "transfer-encoding") !== "chunked") {
    while (!(yield));
    return { status, head, body: /** @type {Buffer} */ (input.takeBytes(input.size)) };
  }
  const chunks = [];
  for (;;) {
    while ((line = input.takeUntil(LINE_END)) === undefined) yield;
    const size = parseInt(line, 16);
    if (!(size >= 0)) throw new Error("the answer has a bad chunk");
    if (size === 0) break;
    while (!(body = input.takeBytes(size + 2))) yield;
    chunks.push(body.subarray(0, size));
  }
  while ((line = input.takeUntil(LINE_END)) !== "") if (line === undefined) yield;
  return { status, head, body: Buffer.concat(chunks) };
}

class Connection {
  #input = new Input();
  /** @type {{reader: ReturnType<typeof readReply>, resolve: (_: Reply) => void, reject: (_: Error) => void} | null} */
  #exchange = null;
  usable = true;
  idleSince = 0;

  /** @param {net.Socket} socket */
  constructor(socket) {
    this.socket = socket;
    socket.on("data", (chunk) => {
      this.#input.add(chunk);
      this.#advance(false);
    });
    socket.on("end", () => this.#advance(true));
    socket.on("error", (error) => this.close(error));
    socket.on("timeout", () => this.close(new Error("the connection went silent")));
  }

  /**
   * @param {URL} url
   * @returns {Promise<Connection>}
   */
  static open(url) {
    const secure = url.protocol === "https:";
    const host = url.hostname.replace(/^\[|\]$/g, "");
    const options = { host, port: Number(url.port || (secure ? 443 : 80)), autoSelectFamily: true };
    const socket = secure
      ? tls.connect({ ...options, servername: net.isIP(host) ? undefined : host })
      : net.connect(options);
    const connection = new Connection(socket.setNoDelay().setTimeout(CONNECT_TIMEOUT_MS));
    return new Promise((resolve, reject) => {
      const fail = (/** @type {NodeJS.ErrnoException} */ cause) =>
        reject(new Unreachable(`cannot reach taskd at ${url.origin}: ${cause.message || cause.code}`, { cause }));
      socket.once("error", fail).once("timeout", () => fail(new Error("connecting timed out")));
      socket.once(secure ? "secureConnect" : "connect", () => {
        socket.setTimeout(SILENCE_TIMEOUT_MS);
        resolve(connection);
      });
    });
  }

  /** @param {boolean} ended */
  #advance(ended) {
    const exchange = this.#exchange;
    try {
      const step = exchange?.reader.next(ended);
      if (exchange && step?.done) {
        this.#exchange = null;
        if (this.#input.size || header(step.value.head, "connection") === "close") this.close();
        exchange.resolve(step.value);
      }
      if (ended || !exchange) this.close();
    } catch (error) {
      this.close(/** @type {Error} */ (error));
    }
  }

  /** @param {Error} [cause] */
  close(cause) {
    this.usable = false;
    this.socket.destroy();
    this.#exchange?.reject(new OutcomeUnknown(`taskd did not answer (${cause?.message ?? "it hung up"})`, { cause }));
    this.#exchange = null;
  }

  /**
   * @param {string} head
   * @param {string | Uint8Array} body
   * @returns {Promise<Reply>}
   */
  send(head, body) {
    return new Promise((resolve, reject) => {
      this.#exchange = { reader: readReply(this.#input), resolve, reject };
      writeTogether(this.socket, head, body);
    });
  }
}

/** Twice, since the first may come in this very turn of the event loop. */
function afterPolling() {
  return new Promise((resolve) => setImmediate(() => setImmediate(resolve)));
}

export class Pool {
  /** @type {Connection[]} */
  #idle = [];
  /** @type {Set<() => void>} */
  #waiters = new Set();
  #url;
  #permits;

  /**
   * @param {URL} url
   * @param {number} size
   */
  constructor(url, size) {
    this.#url = url;
    this.#permits = size;
  }

  /**
   * Rejects with Unreachable if nothing was sent, and otherwise with OutcomeUnknown.
   * @param {string} head
   * @param {string | Uint8Array} body
   * @param {AbortSignal} [signal]
   */
  async send(head, body, signal) {
    signal?.throwIfAborted();
    if (this.#permits > 0) this.#permits--;
    else await this.#turn(signal);

    /** @type {Connection | undefined} */
    let connection;
    const abort = () => connection?.close();
    try {
      while ((connection = this.#idle.pop())) {
        const idleMs = performance.now() - connection.idleSince;
        if (idleMs > IDLE_MAX_MS) connection.close();
        else if (idleMs > IDLE_UNCHECKED_MS) await afterPolling();
        if (connection.usable) break;
      }
      connection ??= await Connection.open(this.#url);
      signal?.throwIfAborted();
      signal?.addEventListener("abort", abort);
      connection.socket.ref();
      return await connection.send(head, body);
    } finally {
      signal?.removeEventListener("abort", abort);
      this.#release(connection);
    }
  }

  /**
   * @param {AbortSignal} [signal]
   * @returns {Promise<void>}
   */
  #turn(signal) {
    return new Promise((resolve, reject) => {
      const leave = () => this.#waiters.delete(proceed) && reject(signal?.reason);
      const proceed = () => {
        signal?.removeEventListener("abort", leave);
        resolve();
      };
      this.#waiters.add(proceed);
      signal?.addEventListener("abort", leave);
    });
  }

  /** @param {Connection} [connection] */
  #release(connection) {
    if (connection?.usable) {
      connection.idleSince = performance.now();
      connection.socket.unref();
      this.#idle.push(connection);
    }
    for (const proceed of this.#waiters) {
      this.#waiters.delete(proceed);
      return proceed();
    }
    this.#permits++;
  }
}
