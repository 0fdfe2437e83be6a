// Routing, and the loop that keeps the page live.
import { get, takeToken } from "./api.js";
import { twinOf } from "./dom.js";
import { inboxPage } from "./inbox.js";
import { age } from "./parts.js";
import { processesPage } from "./processes.js";
import { queuesPage } from "./queues.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { schedulesPage } from "./schedules.js";

const PAUSE_MS = 1000, WRITING_PAUSE_MS = 200;
const PAGES = { runs: runsPage, run: runPage, inbox: inboxPage, queues: queuesPage, schedules: schedulesPage, processes: processesPage };
const $ = (selector) => document.querySelector(selector);
const NO_DAEMON = "No daemon is up. Runs go on only while a client waits for them, and no schedule ticks. 'perdure serve' starts one.";
let page, timer, followed, round = 0;

function route() {
  takeToken();
  const [, given, fields] = location.hash.match(/^#?([^?]*)\??(.*)/);
  const name = Object.hasOwn(PAGES, given) ? given : "runs";
  page = PAGES[name](Object.fromEntries(new URLSearchParams(fields)));
  // Focus waits on the page itself, until the link that was followed has been drawn again.
  followed = $("main").contains(document.activeElement) && document.activeElement;
  $("main").replaceChildren(page.node);
  if (followed) $("main").focus({ preventScroll: true });
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash.startsWith(`#${name}`) ? "page" : null;
  }
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round, began = performance.now();
  let trouble = "", warning = "";
  try {
    const counted = get("counts");
    const [{ counts, daemon }] = await Promise.all([counted, page.refresh(counted, () => mine === round)]);
    warning = daemon ? "" : NO_DAEMON;
    Object.assign($("#badge"), { textContent: counts.parked, hidden: !counts.parked });
    document.title = counts.parked ? `(${counts.parked}) Perdure` : "Perdure";
  } catch (error) {
    trouble = error.message;
  }
  if (mine !== round) return;
  if (followed?.href && document.activeElement === $("main")) twinOf(followed, $("main"))?.focus({ preventScroll: true });
  followed = null;
  const [pulse, tone] = trouble ? ["stale", "failed"] : warning ? ["no daemon", "parked"] : ["live", "completed"];
  Object.assign($("#pulse"), { textContent: pulse, className: tone });
  const said = trouble || warning;
  if ($("#trouble").textContent !== said) Object.assign($("#trouble"), { textContent: said, hidden: !said, className: tone });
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
addEventListener("changed", refresh);
document.addEventListener("visibilitychange", refresh);
route();
