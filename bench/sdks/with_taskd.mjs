import { PAYLOAD, answer, producing } from "./commands.mjs";
import { length } from "./tasks.mjs";

await answer(producing(() => length.submit(PAYLOAD), length.map));
