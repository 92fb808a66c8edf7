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
const project = byId("project", HTMLElement);
const confirmation = byId("confirm", HTMLDialogElement);
const SILENCE = "The server does not answer, so this may be out of date.";
/** A second press within so many milliseconds belongs to the first, though the button may have changed its meaning. */
const DOUBLE_PRESS = 500;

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
  const mistake = overview.config_error;
  const message = `The project file has a mistake, so its changes are not in use. ${mistake?.message}`;
  update(project, html("div", {}, mistake && fault({ ...mistake, message })));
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
  view.classList.toggle("outdated", shown === undefined);
  if (shown === undefined) return;
  const needsToken = shown instanceof Refusal && shown.status === 401;
  if (needsToken && sessionStorage.getItem("token")) notice.textContent = "That is not the server's token.";
  const hasJustAsked = needsToken && login.hidden;
  login.hidden = !needsToken;
  if (hasJustAsked) token.focus();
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

let lastPress = { sync: "", at: 0 };

// A key that is held down would press a button again and again.
view.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
});

view.addEventListener("click", async ({ target, detail, timeStamp }) => {
  const { action, sync, table, job } = target instanceof HTMLButtonElement ? target.dataset : {};
  if (!sync || detail > 1) return;
  if (table === undefined) {
    if (sync === lastPress.sync && timeStamp - lastPress.at < DOUBLE_PRESS) return;
    lastPress = { sync, at: timeStamp };
  } else if (!(await confirmed(`Reload ${table}?`))) return;
  const query = `?${new URLSearchParams({ ...(table !== undefined && { table }), ...(job && { job }) })}`;
  notice.textContent = await ask(`syncs/${encodeURIComponent(sync)}/${action}${query}`, "POST").then(
    () => "",
    (/** @type {unknown} */ error) => (error instanceof Refusal ? `${sync}: ${error.message}` : SILENCE),
  );
  await refresh();
});

view.addEventListener("toggle", refresh, { capture: true });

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
  (login.hidden ? view : token).focus({ preventScroll: true });
  scrollTo(0, 0);
});

for (;;) {
  if (!document.hidden || latest === 0) await refresh();
  await new Promise((wake) => setTimeout(wake, 1000));
}
