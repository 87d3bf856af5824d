import { task } from "../../sdk/node/index.mjs";

export const length = task("length", async ({ text }) => text.length);
