// The frame around the pages, and the loop that refreshes them. Each refresh first asks what the caller may do
// and where the Actuator is, so a reload of the daemon's configuration needs no reload of the page.

import {
  NoAnswer, Refusal, forgetToken, get, getEndpoint, hasToken, isAway, keepRefusal, keepToken, setAway,
} from "./api.js";
import { remember } from "./chart.js";
import { byId, h, patch, redraw } from "./dom.js";
import { executorsPage } from "./executors.js";
import { failuresPage } from "./failures.js";
import { clockTime, setClock, words } from "./format.js";
import { pluginsPage } from "./plugins.js";
import { schedulesPage } from "./schedules.js";
import { healthNotices, systemPage } from "./system.js";
import { taskPage } from "./task.js";
import { tasksPage } from "./tasks.js";
import { typesPage } from "./types.js";
import { badge, button, empty, heading, notice } from "./widgets.js";

const REFRESH_MS = 1000;
/** The session costs the daemon no work, so this long without it means that the daemon is frozen or cut off. */
const SILENCE_MS = 3000;
const THEME_KEY = "taskd-theme";
const THEMES = ["auto", "light", "dark"];

/** @type {Map<string, Page>} */
const PAGES = new Map([
  ["executors", executorsPage],
  ["tasks", (context) => (context.subject ? taskPage(context) : tasksPage(context))],
  ["failures", failuresPage],
  ["schedules", schedulesPage],
  ["types", typesPage],
  ["plugins", pluginsPage],
  ["system", systemPage],
]);

/**
 * What was last loaded. The form that asks for a token has no `place`, since it stands for every page.
 * @typedef {{ view?: () => Child, place?: string, cursor?: string, session?: Session, health?: Health | Error }} Scene
 * @type {Scene}
 */
let scene = {};
let turn = 0;
let timer = 0;

function readAddress() {
  const [, path, search] = /** @type {string[]} */ (location.hash.match(/([^?]*)(.*)/));
  const [, wanted, encoded = ""] = path.split("/");
  const name = PAGES.has(wanted) ? wanted : "executors";
  const subject = new URLSearchParams(`subject=${encoded}`).get("subject") ?? "";
  return { name, subject, place: `${name}/${subject}`, query: new URLSearchParams(search) };
}

/** @param {string} problem @returns {Scene} */
function signInScene(problem) {
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    keepToken(String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token")));
    poll();
  }
  return {
    view: () => h("form.card.sign-in", { onsubmit }, h("h1", {}, "This needs a token"),
      h("p.muted", {}, "Enter the secret of a read or admin token from taskd.security.tokens. Only this tab keeps it."),
      h("label", {}, "Token", h("input", { id: "token", name: "token", type: "password", required: true })),
      problem && notice("bad", problem), h("button.primary", {}, "Sign in")),
  };
}

/** @param {number} mine The turn that asks. @returns {Promise<Session | Refusal>} */
async function readSession(mine) {
  const silence = setTimeout(() => mine === turn && show(scene, true), SILENCE_MS);
  return get("/ui/session").catch(keepRefusal).finally(() => clearTimeout(silence));
}

/** @param {number} mine @returns {Promise<Scene>} */
async function load(mine) {
  const { name, subject, place, query } = readAddress();
  const session = await readSession(mine);
  if (session instanceof Refusal)
    return signInScene(session.status === 401 && hasToken() ? "That secret matches no token." : session.message);
  if (!session.reads) {
    const { token } = session;
    return signInScene(token ? `The token ${token} is for submitting tasks, and cannot open the dashboard.` : "");
  }
  setClock(session.time);
  const [health, pools] = await Promise.all(
    ["health", "executors"].map((endpoint) => getEndpoint(session, endpoint).catch(keepRefusal)));
  if (!(pools instanceof Error)) remember(pools);
  const page = /** @type {Page} */ (PAGES.get(name));
  const view = await page({ session, health, pools, subject, query }).catch(keepRefusal);
  return {
    place, session, health, cursor: query.get("cursor") ?? "",
    view: view instanceof Error ? () => [heading(words(name)), notice("warn", view.message)] : view,
  };
}

const theme = () => localStorage.getItem(THEME_KEY) ?? THEMES[0];

function nextTheme() {
  localStorage.setItem(THEME_KEY, THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
  draw();
}

function signOut() {
  forgetToken();
  show(signInScene(""), isAway());
  poll();
}

function draw() {
  const { name, place } = readAddress();
  const away = isAway();
  const health = scene.health instanceof Error ? undefined : scene.health;
  const status = away ? "UNREACHABLE" : health?.status;
  const view = (scene.place ?? place) === place && scene.view;
  const heard = view && scene.session && `What you see is from ${clockTime(scene.session.time)}. `;
  document.title = `${away ? "No answer · " : ""}${words(name)} · taskd`;
  document.documentElement.dataset.theme = theme();
  patch(byId("app"), [
    h("header.bar", {},
      h("a.brand", { href: "#/" }, h("img", { src: "ui/icon.svg", alt: "" }), "taskd"),
      h("nav", { "aria-label": "Pages" }, [...PAGES.keys()].map((page) =>
        h("a", { href: `#/${page}`, "aria-current": page === name && "page" }, words(page)))),
      h("div.tools", {}, scene.session?.admin === false && badge("READ_ONLY"),
        status && h("a", { href: "#/system", title: "Health" }, badge(status)),
        button(`Theme: ${theme()}`, nextTheme, { key: "theme" }),
        hasToken() && button("Sign out", signOut, { key: "out" }))),
    away && h("p.away.bad", { role: "alert" }, h("strong", {}, "taskd does not answer. "), heard, "Trying again…"),
    h("main", { id: "main", tabindex: -1 }, !away && scene.health && healthNotices(scene.health),
      view ? h(away && scene.place ? "div.page.stale" : "div.page", { key: scene.place ?? "sign-in" }, view())
        : h("div.page.pending", {}, away
          ? [heading(words(name)), h("div.card", {}, empty("This page will load as soon as taskd answers."))]
          : empty("Loading…"))),
  ]);
}

/** @param {Scene} next @param {boolean} away */
function show(next, away) {
  const before = scene;
  scene = next;
  setAway(away);
  // The modules drop what they have kept, and dialogs close.
  if (before.session && !next.session) dispatchEvent(new Event("signout"));
  redraw();
  if (before.view ? before.place !== next.place || before.cursor !== next.cursor : next.view && !next.session) {
    (byId("token") ?? byId("main")).focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

async function poll() {
  clearTimeout(timer);
  const mine = ++turn;
  if (document.hidden) return;
  // Only the session tells a slow search from a daemon that froze during it.
  const probe = setInterval(() => mine === turn && readSession(mine).catch(() => {}), REFRESH_MS);
  const fresh = await load(mine).catch((error) => void (error instanceof NoAnswer || reportError(error)));
  clearInterval(probe);
  if (mine !== turn) return;
  timer = setTimeout(poll, REFRESH_MS);
  show(fresh ?? scene, !fresh);
  dispatchEvent(new Event("refreshed"));
}

addEventListener("hashchange", () => {
  draw();
  poll();
});
addEventListener("refresh", poll);
addEventListener("redraw", draw);
document.addEventListener("visibilitychange", poll);
draw();
poll();
