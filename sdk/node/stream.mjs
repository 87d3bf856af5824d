const EMPTY = Buffer.alloc(0);

/** What has arrived on a socket and is not yet taken. A large body is copied once, when it is whole. */
export class Input {
  /** @type {Buffer[]} */
  #chunks = [];
  size = 0;

  /** @param {Buffer} chunk */
  add(chunk) {
    this.#chunks.push(chunk);
    this.size += chunk.length;
  }

  #joined() {
    if (this.#chunks.length > 1) this.#chunks = [Buffer.concat(this.#chunks)];
    return this.#chunks[0] ?? EMPTY;
  }

  /** @param {number} count */
  #drop(count) {
    this.size -= count;
    if (this.size) this.#chunks[0] = this.#chunks[0].subarray(count);
    else this.#chunks.pop();
  }

  /**
   * Gives undefined until that many have arrived.
   * @param {number} count
   */
  takeBytes(count) {
    if (this.size < count) return undefined;
    const all = this.#joined();
    this.#drop(count);
    return all.subarray(0, count);
  }

  /**
   * Gives the text before `end`, or undefined until that has arrived.
   * @param {Buffer} end
   */
  takeUntil(end) {
    if (!this.size) return undefined;
    const all = this.#joined();
    const index = all.indexOf(end);
    if (index < 0) return undefined;
    this.#drop(index + end.length);
    return all.toString("utf8", 0, index);
  }
}

/**
 * Writes both in one system call.
 * @param {import("node:net").Socket} socket
 * @param {string} head
 * @param {string | Uint8Array} body
 */
export function writeTogether(socket, head, body) {
  socket.write(typeof body === "string" ? head + body : Buffer.concat([Buffer.from(head), body]));
}
