// Cursors only lead forwards, so the way back is remembered.

import { h } from "./dom.js";
import { addressWith } from "./filters.js";
import { count } from "./format.js";
import { button } from "./widgets.js";

/** The address of the page before each page that has been turned to. @type {Map<string, string>} */
const previous = new Map();

/**
 * @param {URLSearchParams} query That of the page on the screen.
 * @param {string | null} next
 * @param {[string, string]} labels For the way back and the way on.
 * @param {number} pages How many there are, or 0 if that is not known.
 */
export function pager(query, next, labels, pages) {
  const cursor = query.get("cursor");
  if (!cursor && !next) return null;
  const page = cursor ? Number(query.get("page")) : 1;
  const last = next ? pages && Math.max(pages, page + 1) : page;
  const before = previous.get(location.hash) ?? (page === 2 && addressWith({}));

  function turn() {
    if (!next) return;
    const address = addressWith({ cursor: next, page: page ? String(page + 1) : "" });
    if (address !== location.hash) previous.set(address, location.hash);
    location.hash = address;
  }

  return h("div.tools", {}, page > 0 && h("span.muted", {}, `Page ${count(page)}`, last > 0 && ` of ${count(last)}`),
    button(cursor && !before ? "First page" : labels[0], () => cursor && location.assign(before || addressWith({})),
      { "aria-disabled": String(!cursor) }),
    button(labels[1], turn, { "aria-disabled": String(!next) }));
}
