// Small things that several pages show.
import { query } from "./api.js";
import { h } from "./dom.js";

export const href = (page, fields = {}) => `#${page}?${query(fields)}`;
export const runLink = (id, user) => h("a.id", { href: href("run", { id, user }) }, id);
export const runName = (run) => `run ${run.id}${run.user ? ` of user ${run.user}` : ""}`;
export const hasEnded = (run) => ["completed", "failed", "cancelled"].includes(run.status);
export const words = (name) => name.replaceAll("_", " ");
export const count = (n) => n.toLocaleString("en-US", { maximumFractionDigits: 0 });
export const dollars = (usd) => (usd == null ? "unknown" : `$${usd.toFixed(usd && usd < 0.1 ? 4 : 2)}`);
export const empty = (text) => h("p.empty", text);

export function span(s) {
  if (s < 1) return `${Math.round(s * 1000)} ms`;
  if (s < 60) return `${s.toFixed(1)} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min`;
  return s < 172800 ? `${(s / 3600).toFixed(1)} h` : `${Math.floor(s / 86400)} days`;
}

export function age(moment) {
  const s = (Date.now() - new Date(moment)) / 1000;
  return s < 60 ? "just now" : `${span(s)} ago`;
}

const inUtc = (date) => `${date.toISOString().slice(0, 19).replace("T", " ")} UTC`;
export const inBothZones = (date) => `${inUtc(date)}\n${date.toLocaleString(undefined, { timeZoneName: "short" })}`;

/** Times are in UTC, as in the commands' output and in the ids of schedules' runs. */
export const utc = (moment) => h("span", { title: inBothZones(new Date(moment)) }, inUtc(new Date(moment)));

export function ago(seconds) {
  const date = new Date(seconds * 1000);
  return h("time", { dateTime: date.toISOString(), title: inBothZones(date) }, age(date));
}

/** A list of labelled values, without the empty ones. */
export const facts = (known) => h("dl", Object.entries(known).map(([label, value]) => (value ? [h("dt", label), h("dd", value)] : null)));

export const pill = (run) => h(`span.pill.${run.status}`, run.status, run.reason && ` · ${words(run.reason)}`, run.cancelling && " · cancelling");

export function meter(used, cap) {
  const fill = h("i");
  fill.style.width = `${Math.min((100 * used) / cap, 100)}%`;
  return h(`span.meter.${used / cap > 0.8 ? "parked" : ""}`, fill);
}

/** A header that starts with "#" is of a column of figures. */
export function table(headers, body) {
  const cells = headers.map((name) => h(name[0] === "#" ? "th.figure" : "th", name.replace("#", "")));
  return h(".scroll", h("table", h("thead", h("tr", cells)), body));
}

/** A cell with a figure. On a phone, where a table has no headers, it shows its label. */
export function figure(label, value) {
  const cell = h("td.figure", value);
  cell.dataset.label = label;
  return cell;
}

export const turn = (label, to) => (to ? h("a.button", { href: to }, label) : h("button", { disabled: true }, label));

/** Keyset paging. `back` holds the cursors of the newer pages. */
export function pager(page, fields, older) {
  const back = fields.back?.split(",") ?? [];
  const newer = { ...fields, before: back.at(-1), back: back.slice(0, -1).join() };
  const next = { ...fields, before: older, back: [...back, fields.before].filter(Boolean).join() };
  return [turn("Newer", fields.before && href(page, newer)), turn("Older", older && href(page, next))];
}
