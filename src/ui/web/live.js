// What keeps a page that refreshes itself cheap for the daemon, and safe to click on.

/** A reading is repeated only after this many times as long as it took. */
const REST_FACTOR = 20;
const LONGEST_REST_MS = 20000;

/**
 * Makes a reader that gives its last answer for a while, since a search among many tasks may take the daemon long.
 * An action, a change of address or another `key` ends that rest.
 */
export function paced() {
  /** @type {{ key: string, until: number, reading: Promise<any> } | undefined} */
  let last;
  for (const cause of ["refresh", "hashchange", "signout"]) addEventListener(cause, () => (last = undefined));

  /** @template T @param {string} key @param {() => Promise<T>} read @returns {Promise<T & { restMs: number }>} */
  return (key, read) => {
    if (last?.key === key && performance.now() < last.until) return last.reading;
    const began = performance.now();
    last = { key, until: Infinity, reading: read() };
    const mine = last;
    mine.reading = mine.reading.finally(() => (mine.until = 0)).then((value) => {
      const restMs = Math.min((performance.now() - began) * REST_FACTOR, LONGEST_REST_MS);
      mine.until = performance.now() + restMs;
      return { ...value, restMs };
    });
    return mine.reading;
  };
}

/** After a tap, :hover stays on though nothing is aimed at. */
let touched = false;
addEventListener("pointerover", (event) => (touched = event.pointerType === "touch"));

export const isAimingAtRow = () =>
  document.querySelector(`.listing tbody :focus-visible${touched ? "" : ", .listing tbody:hover"}`) !== null;
