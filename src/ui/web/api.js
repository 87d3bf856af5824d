// Addresses are relative, so the dashboard also works under a proxy's path.

const TOKEN_KEY = "taskd-token";
const READ_TIMEOUT_MS = 10000;

/** The daemon answered with an error. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The daemon is away, frozen or cut off. */
export class NoAnswer extends Error {}

/** @returns {never} */
function noAnswer() {
  throw new NoAnswer();
}

let away = false;
/** Whether the latest refresh got no answer. */
export const isAway = () => away;
export const setAway = (/** @type {boolean} */ value) => void (away = value);

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;
export const forgetToken = () => sessionStorage.removeItem(TOKEN_KEY);

/** A header carries bytes, so the secret is kept as those of its UTF-8. @param {string} secret */
export function keepToken(secret) {
  sessionStorage.setItem(TOKEN_KEY, String.fromCharCode(...new TextEncoder().encode(secret.trim())));
}

/** @param {string} path @param {RequestInit} options */
export async function request(path, options = {}) {
  // The browser would resolve a name that is only dots, and ask for another path.
  if (/^[^?]*\/\.\.?([/?]|$)/.test(path)) throw new Refusal(404, "A name cannot be only dots.");
  const headers = new Headers({ "X-Requested-With": "fetch" });
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`);
  const response = await fetch(`.${path}`, { ...options, headers }).catch(noAnswer);
  // Health tells its bad news with a 503.
  if (response.ok || response.headers.get("Content-Type")?.includes("actuator")) return response;
  const problem = await response.json().catch(() => ({}));
  if (!problem.detail && response.status >= 500) noAnswer(); // That was a proxy.
  throw new Refusal(response.status, problem.detail ?? `The answer was ${response.status}.`);
}

/** @param {string} path */
export async function getText(path) {
  return (await request(path, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) })).text().catch(noAnswer);
}

/** @param {string} path @returns {Promise<any>} */
export const get = (path) => getText(path).then(JSON.parse);

/** @param {string} path @param {object} [body] @returns {Promise<any>} */
export async function post(path, body) {
  return (await request(path, { method: "POST", body: JSON.stringify(body) })).json().catch(noAnswer);
}

/** @param {Session} session @param {string} endpoint @returns {Promise<any>} */
export async function getEndpoint(session, endpoint) {
  try {
    return await get(`${session.basePath}/${endpoint}`);
  } catch (error) {
    if (!(error instanceof Refusal) || error.status !== 404) throw error;
    throw new Refusal(404, `The endpoint ${endpoint} is not exposed. See management.endpoints.web.exposure ` +
      `and management.endpoint.${endpoint}.access.`);
  }
}

/** @param {Session} session @param {string} endpoint @param {string} rest @param {object} [body] */
export async function postEndpoint(session, endpoint, rest, body) {
  try {
    return await post(`${session.basePath}/${endpoint}${rest}`, body);
  } catch (error) {
    if (!(error instanceof Refusal) || ![404, 405].includes(error.status)) throw error;
    throw new Refusal(error.status, `${error.message} (Is management.endpoint.${endpoint}.access unrestricted?)`);
  }
}

/** For catch(): turns a refusal into a value. @param {unknown} error */
export function keepRefusal(error) {
  if (error instanceof Refusal) return error;
  throw error;
}
