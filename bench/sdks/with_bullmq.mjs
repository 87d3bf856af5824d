// with_bullmq.mjs worker|producer PORT FOLDER WORK, where FOLDER has BullMQ installed and WORK is each job's
// CPU time in microseconds. Completed jobs are kept.
import { createRequire } from "node:module";
import { PAYLOAD, answer, producing } from "./commands.mjs";

const [role, port, folder, work] = process.argv.slice(2);
const { Queue, Worker } = createRequire(`${folder}/`)("bullmq");
const connection = { host: "127.0.0.1", port: Number(port) };
const workMicros = Number(work);

function cpuMicros() {
  const { user, system } = process.cpuUsage();
  return user + system;
}

async function handle({ data }) {
  if (workMicros) for (const end = cpuMicros() + workMicros; cpuMicros() < end; );
  return data.text.length;
}

if (role === "worker") {
  const worker = new Worker("bench", handle, { connection, concurrency: 100 });
  await answer({ ready: () => worker.waitUntilReady().then(() => true) });
} else {
  const queue = new Queue("bench", { connection });
  const addMany = (all) => queue.addBulk(all.map((data) => ({ name: "length", data })));
  await answer({
    ...producing(() => queue.add("length", PAYLOAD), addMany),
    hold: () => queue.pause(),
    release: () => queue.resume(),
    completed: () => queue.getCompletedCount(),
  });
}
