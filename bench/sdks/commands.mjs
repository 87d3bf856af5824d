// What the Node contestants share: each stays up, so that it stays warm, and answers "VERB NUMBER..." with JSON.
import { createInterface } from "node:readline";

export const PAYLOAD = { text: "x".repeat(100) };
const PRODUCERS = 64;
const BATCH_SIZE = 1000;
const now = () => Number(process.hrtime.bigint()) / 1e9;

export function producing(submitOne, submitMany) {
  return {
    async produce(seconds, most = Infinity, atOnce = 1) {
      const began = now();
      const submit = atOnce > 1 ? () => submitMany(Array(atOnce).fill(PAYLOAD)) : submitOne;
      let accepted = 0;
      const producer = async () => {
        for (; now() < began + seconds && accepted < most; accepted += atOnce) await submit();
      };
      await Promise.all(Array.from({ length: PRODUCERS }, producer));
      return { began, accepted };
    },
    async fill(count) {
      for (let left = count; left > 0; left -= BATCH_SIZE) {
        await submitMany(Array(Math.min(left, BATCH_SIZE)).fill(PAYLOAD));
      }
      return count;
    },
  };
}

export async function answer(commands) {
  for await (const line of createInterface({ input: process.stdin })) {
    const [verb, ...numbers] = line.split(" ");
    console.log(JSON.stringify((await commands[verb](...numbers.map(Number))) ?? null));
  }
}
