// Buttons and dialogs that change something, and the message that tells how it went.

import { NoAnswer, isAway } from "./api.js";
import { byId, h, patch, refresh } from "./dom.js";
import { readable } from "./format.js";
import { button, notice } from "./widgets.js";

const TOAST_MS = 8000;
let toastTimer = 0;

const clearToast = () => patch(byId("toast"), null);
addEventListener("signout", clearToast);

/** Only good news goes away by itself. @param {Outcome} outcome */
function toast(outcome) {
  const { tone, text } = typeof outcome === "string" ? { tone: "good", text: outcome } : outcome;
  patch(byId("toast"), h(`div.${tone}`, {}, h("p", {}, text), button("×", clearToast, { "aria-label": "Dismiss" })));
  clearTimeout(toastTimer);
  if (tone === "good") toastTimer = setTimeout(clearToast, TOAST_MS);
}

/** @param {unknown} error */
function explain(error) {
  if (error instanceof NoAnswer) return "taskd did not answer, so this may or may not have been done.";
  return readable(/** @type {Error} */ (error).message);
}

/** A frozen daemon would carry the request out whenever it woke, long after the user has given up. */
function checkReachable() {
  if (isAway()) throw new Error("taskd does not answer, so nothing was sent.");
}

/**
 * Its text is its key. So when Pause becomes Resume, that is another button, which a second Enter does not press.
 * @param {string} text
 * @param {() => Promise<Outcome | void>} action Gives what to tell the user.
 * @param {Record<string, any>} [props]
 */
export function actionButton(text, action, props) {
  return button(text, async (click) => {
    const element = /** @type {HTMLElement} */ (click.currentTarget);
    // By the second click of a double one, another button may lie under the pointer.
    if (click.detail > 1 || element.hasAttribute("aria-busy")) return;
    element.setAttribute("aria-busy", "true");
    try {
      checkReachable();
      const outcome = await action();
      if (outcome) toast(outcome);
    } catch (error) {
      toast({ tone: "bad", text: explain(error) });
    }
    await refresh();
    element.removeAttribute("aria-busy");
  }, { key: text, ...props });
}

/**
 * A modal form, which stays open to show a refusal, and closes with the page that it is about.
 * @param {string} title
 * @param {Child | (() => Child)} content A function is asked again whenever the page is drawn.
 * @param {string | (() => string)} verb While it is empty, there is nothing to confirm.
 * @param {(fields: FormData) => Promise<Outcome>} action
 */
export function ask(title, content, verb, action) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const open = new AbortController();
  let busy = false;
  let problem = "";

  const label = () => (typeof verb === "function" ? verb() : verb);

  function close() {
    open.abort();
    dialog.close();
    dialog.remove();
  }

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (busy || !label()) return;
    const fields = new FormData(/** @type {HTMLFormElement} */ (event.target));
    [busy, problem] = [true, ""];
    draw();
    try {
      checkReachable();
      toast(await action(fields));
      close();
    } catch (error) {
      [busy, problem] = [false, explain(error)];
      if (dialog.open) draw();
      else toast({ tone: "bad", text: problem });
    }
    refresh();
  }

  /** The second click of the double one that opened it must not answer it. @param {MouseEvent} click */
  const onclick = (click) => void (click.detail > 1 && click.preventDefault());

  function draw() {
    patch(dialog, h("form", { onsubmit }, h("h2", {}, title), typeof content === "function" ? content() : content,
      problem ? notice("bad", problem) : isAway() && notice("bad", "taskd does not answer"),
      h("div.tools", {}, button("Close", (click) => click.detail > 1 || close()),
        label() && h("button.primary", { onclick, "aria-busy": busy && "true" }, label()))));
  }

  dialog.ariaLabel = title;
  dialog.onclose = close;
  for (const cause of ["hashchange", "signout"]) addEventListener(cause, close, { signal: open.signal });
  addEventListener("redraw", draw, { signal: open.signal });
  draw();
  dialog.showModal();
  // Enter in a check box would confirm, and the key that opened the dialog may be pressed twice.
  if (document.activeElement?.matches("[type=checkbox]")) dialog.querySelector("button")?.focus();
  return dialog;
}
