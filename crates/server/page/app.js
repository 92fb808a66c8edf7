// Asks the server for what the address names, once a second, and passes the buttons' wishes on.

import { html, update } from "./dom.js";
import { jobView, jobsView } from "./jobs.js";
import { fault, setClock } from "./parts.js";
import { syncView, syncsView } from "./syncs.js";

/**
 * @template {Element} E
 * @param {string} id
 * @param {new () => E} kind
 * @returns {E}
 */
function byId(id, kind) {
  const element = document.getElementById(id);
  if (element instanceof kind) return element;
  throw new Error(`the page has no ${id}`);
}

const [view, notice] = [byId("view", HTMLElement), byId("notice", HTMLElement)];
const [login, token] = [byId("login", HTMLFormElement), byId("token", HTMLInputElement)];
const confirmation = byId("confirm", HTMLDialogElement);
const SILENCE = "The server does not answer, so this may be out of date.";

class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @template Answer
 * @param {string} path
 * @param {string} method
 * @returns {Promise<Answer>}
 */
async function ask(path, method = "GET") {
  const secret = sessionStorage.getItem("token");
  const headers = new Headers(secret ? { Authorization: `Bearer ${secret}` } : {});
  const reply = await fetch(`api/${path}`, { method, headers, signal: AbortSignal.timeout(10000) });
  const answer = await reply.json();
  if (!reply.ok) throw new Refusal(reply.status, answer.error);
  return answer;
}

/** @returns {Promise<Content>} */
async function content() {
  const [, kind, name] = location.hash.split("/");
  /** @type {Overview} */
  const overview = await ask("syncs");
  setClock(overview.now);
  /** @type {(query: string) => Promise<{ jobs: Job[] }>} */
  const jobs = (query) => ask(`jobs?${query}`);
  if (kind === "sync") {
    /** @type {{ sync: SyncInFull }} */
    const { sync } = await ask(`syncs/${name}`);
    return syncView(sync, (await jobs(`limit=20&sync=${name}`)).jobs);
  }
  if (kind === "job") {
    /** @type {{ job: JobInFull }} */
    const { job } = await ask(`jobs/${name}`);
    return jobView(job);
  }
  return kind === "jobs" ? jobsView((await jobs("")).jobs) : syncsView(overview);
}

let latest = 0;

/** @returns {Promise<void>} */
async function refresh() {
  const turn = ++latest;
  const shown = await content().catch((/** @type {unknown} */ error) => (error instanceof Refusal ? error : undefined));
  if (turn !== latest) return;
  if (shown === undefined || notice.textContent === SILENCE) notice.textContent = shown === undefined ? SILENCE : "";
  if (shown === undefined) return;
  const needsToken = shown instanceof Refusal && shown.status === 401;
  if (needsToken && sessionStorage.getItem("token")) notice.textContent = "That is not the server's token.";
  login.hidden = !needsToken;
  update(view, html("main", {}, shown instanceof Refusal ? !needsToken && fault(shown) : shown));
  document.title = [view.querySelector("h1")?.textContent, "Alluvion"].filter(Boolean).join(" · ");
}

/** @type {(question: string) => Promise<boolean>} */
function confirmed(question) {
  byId("question", HTMLElement).textContent = question;
  confirmation.returnValue = "";
  confirmation.showModal();
  return new Promise((answer) => {
    confirmation.addEventListener("close", () => answer(confirmation.returnValue === "yes"), { once: true });
  });
}

view.addEventListener("click", async ({ target }) => {
  const { action, sync, table } = target instanceof HTMLButtonElement ? target.dataset : {};
  if (!sync || (table !== undefined && !(await confirmed(`Reload ${table}?`)))) return;
  const query = table === undefined ? "" : `?table=${encodeURIComponent(table)}`;
  notice.textContent = await ask(`syncs/${encodeURIComponent(sync)}/${action}${query}`, "POST").then(
    () => "",
    (/** @type {unknown} */ error) => (error instanceof Refusal ? `${sync}: ${error.message}` : SILENCE),
  );
  await refresh();
});

login.addEventListener("submit", async (event) => {
  event.preventDefault();
  // A header cannot hold other characters.
  sessionStorage.setItem("token", token.value.trim().replace(/[^ -~]/gu, "?"));
  token.value = notice.textContent = "";
  await refresh();
});

addEventListener("hashchange", async () => {
  notice.textContent = "";
  await refresh();
  view.focus({ preventScroll: true });
  scrollTo(0, 0);
});

for (;;) {
  if (!document.hidden || latest === 0) await refresh();
  await new Promise((wake) => setTimeout(wake, 1000));
}
