// The frame around the pages, and the loop that refreshes them. Each refresh first asks what the caller may do
// and where the Actuator is, so a reload of the daemon's configuration needs no reload of the page.

import { Refusal, forgetToken, get, getEndpoint, hasToken, keepRefusal, keepToken } from "./api.js";
import { remember } from "./chart.js";
import { byId, h, patch } from "./dom.js";
import { executorsPage } from "./executors.js";
import { setClock, words } from "./format.js";
import { healthNotices, pluginsPage, schedulesPage, systemPage } from "./inventory.js";
import { taskPage } from "./task.js";
import { tasksPage } from "./tasks.js";
import { badge, button, notice } from "./widgets.js";

const REFRESH_MS = 1000;
const THEME_KEY = "taskd-theme";
const THEMES = ["auto", "light", "dark"];

/** @type {Map<string, Page>} */
const PAGES = new Map([
  ["executors", executorsPage],
  ["tasks", (context) => (context.subject ? taskPage(context) : tasksPage(context))],
  ["schedules", schedulesPage],
  ["plugins", pluginsPage],
  ["system", systemPage],
]);

/** @typedef {{ place: string, view: () => Child, session?: Session, health?: Health | Error }} Scene */
/** @type {Scene} */
let scene = { place: "", view: () => null };
let away = false;
let turn = 0;
let timer = 0;

function readAddress() {
  const [path, search] = location.hash.split("?");
  const [, wanted, subject = ""] = path.split("/");
  const name = PAGES.has(wanted) ? wanted : "executors";
  return { name, subject, place: `${name}/${subject}`, query: new URLSearchParams(search) };
}

/** @param {string} problem */
function signInForm(problem) {
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    keepToken(String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token")));
    poll();
  }
  return h("form.card.sign-in", { onsubmit }, h("h1", {}, "This needs a token"),
    h("p.muted", {}, "Enter the secret of a read or admin token from taskd.security.tokens. Only this tab keeps it."),
    h("label", {}, "Token", h("input", { id: "token", name: "token", type: "password", required: true })),
    problem && notice("bad", problem), h("button.primary", {}, "Sign in"));
}

/** @returns {Promise<Scene>} */
async function load() {
  const { name, subject, place, query } = readAddress();
  /** @type {Session | Refusal} */
  const session = await get("/ui/session").catch(keepRefusal);
  if (session instanceof Refusal) {
    const problem = session.status === 401 && hasToken() ? "That secret matches no token." : session.message;
    return { place: "sign-in", view: () => signInForm(problem) };
  }
  if (!session.reads) {
    const { token } = session;
    const problem = token ? `The token ${token} is for submitting tasks, and cannot open the dashboard.` : "";
    return { place: "sign-in", view: () => signInForm(problem) };
  }
  const [health, pools] = await Promise.all(
    ["health", "executors"].map((endpoint) => getEndpoint(session, endpoint).catch(keepRefusal)));
  if (!(pools instanceof Error)) {
    setClock(pools.time);
    remember(pools);
  }
  const page = /** @type {Page} */ (PAGES.get(name));
  const view = await page({ session, health, pools, subject, query }).catch(keepRefusal);
  return { place, session, health, view: view instanceof Error ? () => notice("warn", view.message) : view };
}

const theme = () => localStorage.getItem(THEME_KEY) ?? THEMES[0];

function nextTheme() {
  localStorage.setItem(THEME_KEY, THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
  draw();
}

function signOut() {
  forgetToken();
  poll();
}

function draw() {
  const { name } = readAddress();
  const health = scene.health instanceof Error ? undefined : scene.health;
  const status = away ? "UNREACHABLE" : health?.status;
  document.title = `${words(name)} · taskd`;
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
    h("main", { id: "main", tabindex: -1 },
      away ? notice("bad", "taskd does not answer", "This is the last that it said. The page keeps trying.")
        : health && healthNotices(health),
      h(away ? "div.page.stale" : "div.page", { key: scene.place }, scene.view())),
  ]);
}

async function poll() {
  clearTimeout(timer);
  const mine = ++turn;
  if (document.hidden) return;
  const fresh = await load().catch(() => undefined);
  if (mine !== turn) return;
  timer = setTimeout(poll, REFRESH_MS);
  const before = scene.place;
  const { place } = readAddress();
  away = !fresh;
  scene = fresh ?? (before === place ? scene : { place, view: () => null });
  draw();
  if (before !== scene.place && (before || !scene.session)) {
    (byId("token") ?? byId("main")).focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

addEventListener("hashchange", poll);
addEventListener("refresh", poll);
addEventListener("redraw", draw);
document.addEventListener("visibilitychange", poll);
draw();
poll();
