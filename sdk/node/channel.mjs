import { Input, writeTogether } from "./stream.mjs";

/** @typedef {{verb: string, fields: any, body: Buffer}} Message */

const LINE_END = Buffer.from("\n");

/** A connection from taskd, in the messages of docs/protocol.md. */
export class Channel {
  #socket;
  #input = new Input();
  /** @type {string | undefined} */
  #line;

  /**
   * @param {import("node:net").Socket} socket
   * @param {(message: Message) => void} receive
   */
  constructor(socket, receive) {
    this.#socket = socket;
    socket.on("error", () => socket.destroy());
    socket.on("data", (chunk) => {
      this.#input.add(chunk);
      for (let message; (message = this.#take()); ) receive(message);
    });
  }

  #take() {
    const line = (this.#line ??= this.#input.takeUntil(LINE_END));
    if (line === undefined) return undefined;
    const verbEnd = line.indexOf(" ");
    const sizeEnd = line.indexOf(" ", verbEnd + 1);
    const body = this.#input.takeBytes(Number(line.slice(verbEnd + 1, sizeEnd)));
    if (!body) return undefined;
    this.#line = undefined;
    return { verb: line.slice(0, verbEnd), fields: JSON.parse(line.slice(sizeEnd + 1)), body };
  }

  /**
   * @param {string} verb
   * @param {object} [fields]
   * @param {string | Uint8Array} [body]
   */
  send(verb, fields, body = "") {
    const line = `${verb} ${Buffer.byteLength(body)}${fields ? ` ${JSON.stringify(fields)}` : ""}\n`;
    writeTogether(this.#socket, line, body);
  }
}
