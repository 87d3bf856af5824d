import { Refusal } from "./api.js";
import { byId, h, patch, refresh } from "./dom.js";
import { button, notice } from "./widgets.js";

const TOAST_MS = 8000;
let toastTimer = 0;

/** @param {string} kind @param {string} text */
function toast(kind, text) {
  patch(byId("toast"), h(`p.${kind}`, {}, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => patch(byId("toast"), null), TOAST_MS);
}

/** @param {unknown} error */
function explain(error) {
  return error instanceof Refusal ? error.message : "taskd did not answer, so this may or may not have been done.";
}

/**
 * @param {string} text
 * @param {() => Promise<string | void>} action Gives what to tell the user.
 * @param {Record<string, any>} [props]
 */
export function actionButton(text, action, props) {
  return button(text, async (click) => {
    // By the second click of a double one, Cancel has become Retry and Pause has become Resume.
    if (click.detail > 1) return;
    try {
      const outcome = await action();
      if (outcome) toast("good", outcome);
    } catch (error) {
      toast("bad", explain(error));
    }
    refresh();
  }, props);
}

/**
 * A modal form, which stays open to show a refusal.
 * @param {string} title
 * @param {Child} content
 * @param {string} verb
 * @param {(fields: FormData) => Promise<string>} action
 */
export function ask(title, content, verb, action) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  let busy = false;

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    draw("");
    const fields = new FormData(/** @type {HTMLFormElement} */ (event.target));
    try {
      toast("good", await action(fields));
      dialog.close();
    } catch (error) {
      busy = false;
      draw(explain(error));
    }
    refresh();
  }

  /** @param {string} problem */
  function draw(problem) {
    patch(dialog, h("form", { onsubmit }, h("h2", {}, title), content, problem && notice("bad", problem),
      h("div.tools", {}, button("Close", () => dialog.close()),
        h("button.primary", { "aria-disabled": String(busy) }, verb))));
  }

  draw("");
  dialog.showModal();
}
