// Chooses the view by the address, and keeps the live ones fresh.

import { call, messageOf, NeedsToken } from "./api.js";
import { figure, html, note, section } from "./dom.js";
import { exceptionView, listView } from "./exceptions.js";
import { pipelineView, rulesView, tablesView } from "./pipeline.js";

/** @import { Status } from "./api.js" */

const REFRESH_MILLISECONDS = 2000;
const WHERE_THE_TOKEN_IS = "It is in the address that the console has printed, or else in FRESHET_CONSOLE_TOKEN.";
/** @type {Record<string, (statuses: Status[]) => Node[] | Promise<Node[]>>} */
const LIVE_VIEWS = { pipeline: pipelineView, tables: tablesView, rules: rulesView };
const [main, trouble, badge] = ["main", "#trouble", "#open"].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);
/** The address whose view is on the page. */
let shown = /** @type {string | null} */ (null);

function askForToken() {
  const input = html("input", { type: "password", name: "token", required: true, pattern: "[ -~]+" });
  const form = html(
    "form",
    { class: "row" },
    html("label", {}, "Token", input),
    html("button", { class: "primary" }, "Open"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", input.value.trim());
    shown = null;
    refresh();
  });
  const refused = sessionStorage.getItem("token") !== null && note("bad", "That token is not the console's.");
  main.replaceChildren(
    section("This console needs its token", WHERE_THE_TOKEN_IS, refused, form),
  );
  input.focus();
}

/** @type {(view: string, id: string | undefined, query: string | undefined, statuses: Status[]) => Promise<Node[]>} */
async function build(view, id, query, statuses) {
  if (view in LIVE_VIEWS) return LIVE_VIEWS[view](statuses);
  try {
    return await (id ? exceptionView(id) : listView(view, new URLSearchParams(query), statuses));
  } catch (error) {
    return [note("bad", messageOf(error))];
  }
}

/** The address that the console prints has the token, which must not stay in the browser's history. */
function takeTokenFromAddress() {
  const token = /^#token=(\w+)$/.exec(location.hash)?.[1];
  if (!token) return;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname);
}

async function refresh() {
  takeTokenFromAddress();
  const address = location.hash;
  const [, view = "pipeline", id, query] =
    /^#(exceptions|conflicts|tables|rules)(?:\/([\w-]+))?(?:\?(.*))?$/.exec(address) ?? [];
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#${view}` ? "page" : null;
  }
  try {
    const statuses = /** @type {Status[]} */ (await call("status"));
    const open = statuses.reduce((sum, status) => sum + (status.open_exceptions ?? 0), 0);
    [badge.textContent, badge.hidden, trouble.hidden] = [figure(open), open === 0, true];
    // The other views have forms, and text that is being selected must not vanish.
    if (shown === address && (!(view in LIVE_VIEWS) || String(getSelection()))) return;
    shown = address;
    const nodes = await build(view, id, query, statuses);
    if (location.hash !== address) return;
    const scrolled = [...main.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
    main.replaceChildren(...nodes);
    main.querySelectorAll(".scroll").forEach((box, index) => box.scrollTo(scrolled[index] ?? 0, 0));
  } catch (error) {
    if (error instanceof NeedsToken) {
      if (shown !== "token") askForToken();
      shown = "token";
    } else {
      [trouble.textContent, trouble.hidden] = [
        `The console does not answer, so this is out of date: ${messageOf(error)}`,
        false,
      ];
    }
  }
}

async function keepFresh() {
  if (!document.hidden || shown === null) await refresh();
  setTimeout(keepFresh, REFRESH_MILLISECONDS);
}

addEventListener("hashchange", () => {
  shown = null;
  refresh();
});
matchMedia("(width < 760px)").addEventListener("change", refresh);
keepFresh();
