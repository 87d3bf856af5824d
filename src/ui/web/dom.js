// Pages describe what they want with h(), and patch() changes only what differs, so focus, selection and
// scrolling outlast a refresh. Strings only ever become text nodes and attribute values.

const SVG_TAGS = new Set(["svg", "path"]);

/** @type {WeakMap<Node, Tag>} */
const drawn = new WeakMap();

/** @param {Child} child @returns {(Tag | string)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (child === false || child === null || child === undefined || child === "") return [];
  return [typeof child === "number" ? String(child) : child];
}

/**
 * @param {string} selector A tag's name and its classes, as in "p.note.bad".
 * @param {Record<string, any>} props Attributes, `on...` handlers, `value`, a `style` of custom properties, and a
 *   `key` that tells siblings apart.
 * @param {Child[]} children
 * @returns {Tag}
 */
export function h(selector, props = {}, ...children) {
  const [name, ...classes] = selector.split(".");
  return { name, props: { ...props, class: classes.join(" ") || undefined }, children: flatten(children) };
}

/** @param {Tag | string | undefined} tag */
function identity(tag) {
  return typeof tag === "object" ? `${tag.name} ${tag.props.key ?? tag.props.class}` : "";
}

/** @param {Tag | string} tag */
function create(tag) {
  if (typeof tag === "string") return new Text();
  if (SVG_TAGS.has(tag.name)) return document.createElementNS("http://www.w3.org/2000/svg", tag.name);
  return document.createElement(tag.name);
}

/** The page's policy forbids the attribute. @param {HTMLElement} element @param {Record<string, any>} [style] */
function setStyle(element, style = {}) {
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
}

/** Tab goes on from where a focused element was, and Enter does nothing. @param {ChildNode} node */
function remove(node) {
  const parent = /** @type {HTMLElement} */ (node.parentElement);
  if (node.contains(document.activeElement)) {
    parent.tabIndex = -1;
    parent.focus({ preventScroll: true });
  }
  node.remove();
}

/** @param {Element} element @param {Tag} tag */
function update(element, tag) {
  const before = drawn.get(element)?.props ?? {};
  drawn.set(element, tag);
  patch(element, tag.children);
  for (const name of Object.keys({ ...before, ...tag.props })) {
    const value = tag.props[name];
    if (name === "key" || value === before[name]) continue;
    if (name === "style") setStyle(/** @type {HTMLElement} */ (element), value);
    else if (name === "value" || name.startsWith("on")) Reflect.set(element, name, value ?? "");
    else if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
}

/** @param {Element} parent @param {Child} content */
export function patch(parent, content) {
  const tags = flatten(content);
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const id = identity(drawn.get(node));
    spare.set(id, [...(spare.get(id) ?? []), node]);
  }
  const nodes = tags.map((tag) => spare.get(identity(tag))?.shift() ?? create(tag));
  // Removing first means that the others need not move, which would cost them their focus.
  for (const node of [...spare.values()].flat()) remove(node);
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
    const tag = tags[index];
    if (typeof tag !== "string") update(/** @type {Element} */ (node), tag);
    else if (node.nodeValue !== tag) node.nodeValue = tag;
  });
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** Asks for the page to be drawn again from the data that it has. */
export const redraw = () => dispatchEvent(new Event("redraw"));

/** Asks for fresh data now, and resolves once it has been drawn. */
export function refresh() {
  dispatchEvent(new Event("refresh"));
  return new Promise((resolve) => addEventListener("refreshed", resolve, { once: true }));
}
