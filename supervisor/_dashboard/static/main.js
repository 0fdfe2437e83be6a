// Routing, and the loop that keeps the page live.
import { get, takeToken } from "./api.js";
import { inboxPage } from "./inbox.js";
import { age } from "./parts.js";
import { processesPage } from "./processes.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";

const PAUSE_MS = 1000, WRITING_PAUSE_MS = 200;
const PAGES = { runs: runsPage, run: runPage, inbox: inboxPage, processes: processesPage };
const $ = (selector) => document.querySelector(selector);
let page, timer, round = 0;

function route() {
  takeToken();
  const [, given, fields] = location.hash.match(/^#?([^?]*)\??(.*)/);
  const name = Object.hasOwn(PAGES, given) ? given : "runs";
  page = PAGES[name](Object.fromEntries(new URLSearchParams(fields)));
  $("main").replaceChildren(page.node);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash.startsWith(`#${name}`) ? "page" : null;
  }
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round, began = performance.now();
  let trouble = "";
  try {
    const counted = get("counts").then((answer) => answer.counts);
    const [counts] = await Promise.all([counted, page.refresh(counted)]);
    Object.assign($("#badge"), { textContent: counts.parked, hidden: !counts.parked });
    document.title = counts.parked ? `(${counts.parked}) Perdure` : "Perdure";
  } catch (error) {
    trouble = error.message;
  }
  if (mine !== round) return;
  Object.assign($("#trouble"), { textContent: trouble, hidden: !trouble });
  Object.assign($("#pulse"), { textContent: trouble ? "stale" : "live", className: trouble ? "failed" : "completed" });
  for (const time of document.querySelectorAll("time")) time.textContent = age(time.dateTime);
  // A slow page is asked for less often, so that watching never takes a core from the runs.
  const pause = Math.max(page.isWriting ? WRITING_PAUSE_MS : PAUSE_MS, 4 * (performance.now() - began));
  timer = setTimeout(refresh, document.hidden ? 15 * PAUSE_MS : Math.min(pause, 15 * PAUSE_MS));
}

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
$("#theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", (root.dataset.theme = other === system ? "" : other));
};
addEventListener("hashchange", route);
addEventListener("acted", refresh);
document.addEventListener("visibilitychange", refresh);
route();
