// A run's events, each with a bar from the start of what it ends.
import { forkButton } from "./dialogs.js";
import { h, paintEach } from "./dom.js";
import { count, dollars, inBothZones, runLink, span, words } from "./parts.js";

const TONES = [
  [/failed|timed_out|cancel/, "failed"], [/parked|doubt|requested|retrying|blocked/, "parked"],
  [/completed|checkpoint|resolved|answered/, "completed"], [/^(attempt|run)_(started|resumed)/, "running"],
];
const tone = (e) => (e.died || e.has_failure ? "failed" : e.cancelled ? "queued" : (TONES.find(([kinds]) => kinds.test(e.kind))?.[1] ?? "queued"));

/** `run` is a function that gives the run as it is now. */
export function timeline(node, run) {
  node.append(h("p.dim.caption", "Times are in UTC."));
  const list = node.appendChild(h(".timeline"));
  return ({ items }) => {
    const starts = new Map();
    for (const e of items) {
      const key = e.kind.startsWith("attempt_") ? `attempt ${e.attempt}` : e.step;
      e.began = starts.get(key) ?? e.time;
      const begins = e.kind.endsWith("_started") || e.kind === "step_keyed";
      if (key && begins) starts.set(key, (e.began = e.time));
    }
    paintEach(list, items, (e) => row(run, e), (e) => e.seq);
    const first = items[0].time, whole = items.at(-1).time - first || 1;
    list.querySelectorAll(".track i").forEach(({ style }, i) => {
      style.left = `${(100 * (items[i].began - first)) / whole}%`;
      style.width = `${(100 * (items[i].time - items[i].began)) / whole}%`;
    });
  };
}

function label(e) {
  if (e.label) return e.label;
  if (e.kind === "attempt_started") return `attempt ${e.attempt} started`;
  if (e.kind === "attempt_ended") return `attempt ${e.attempt} ${e.died ? "crashed" : "ended"}`;
  if (e.cancelled) return "cancelled";
  if (e.kind === "step_keyed") return "took its idempotency key";
  return words(e.kind.replace("step_", ""));
}

function row(run, e) {
  const date = new Date(e.time * 1000);
  const bill = !e.copied && e.usage?.tokens && `${count(e.usage.tokens)} tokens · ${dollars(e.usage.cost_usd)}`;
  const brief = (e.model ? [e.model, bill, e.note].filter(Boolean).join(" · ") : e.note || bill || e.value).slice(0, 200);
  return h(`details.event.${tone(e)}.${e.died ? "crash" : ""}`,
    h("summary", h("span.dim.figure", e.seq), h("span.dim", { title: inBothZones(date) }, date.toISOString().slice(11, 19)),
      h("span.dot"), h("span.what", e.name && h("b", e.name, " "), h("span.kind", label(e), e.copied && " (copied)"), " ", e.child ? runLink(e.child, run().user) : h("span.dim", brief)),
      h("span.dim.figure", e.time > e.began && span(e.time - e.began)), h("span.track", h("i"))),
    h(".more", e.step && h("p.dim", `Step ${e.step}`), e.value && h("pre", e.value), e.info && h("pre", e.info),
      /^(step_completed|step_failed|checkpoint|run_started)$/.test(e.kind) && forkButton(run, e.seq, "Fork here…")));
}
