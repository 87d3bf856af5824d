// main.js worker|producer PORT. Both stay up, so that they stay warm, and answer each line of input with JSON:
// the worker with its count of completed jobs, the producer, given "SECONDS CLIENTS BULK", with what it added.
import { createInterface } from "node:readline";
import { Queue, Worker } from "bullmq";

const [role, port] = process.argv.slice(2);
const connection = { host: "127.0.0.1", port: Number(port) };
const data = "x".repeat(100);

function worker() {
  let completed = 0;
  const options = { connection, concurrency: 100, removeOnComplete: { count: 1000 } };
  new Worker("bench", async () => {}, options).on("completed", () => completed++);
  return () => completed;
}

function producer() {
  const queue = new Queue("bench", { connection });
  const now = () => Number(process.hrtime.bigint()) / 1e9;
  return async (seconds, clients, bulk) => {
    const jobs = Array.from({ length: bulk }, () => ({ name: "noop", data }));
    const began = now();
    let accepted = 0;
    const client = async () => {
      while (now() < began + seconds) {
        await (bulk > 1 ? queue.addBulk(jobs) : queue.add("noop", data));
        accepted += bulk;
      }
    };
    await Promise.all(Array.from({ length: clients }, client));
    return { began, accepted };
  };
}

const answer = { worker, producer }[role]();
for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await answer(...line.split(" ").map(Number))));
}
