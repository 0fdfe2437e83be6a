// Each queue's limits, and what runs and waits in it.
import { get } from "./api.js";
import { h, paint, paintEach } from "./dom.js";
import { count, empty, runLink, utc } from "./parts.js";

const COLUMNS = { running: "Runs running", waiting: "Runs queued", calls_running: "Calls in flight", calls_waiting: "Calls waiting" };

export function queuesPage() {
  const list = h(".stack"), note = h(".stack");
  return {
    node: h(".stack", h("h1", "Queues"), list, note),
    async refresh() {
      const { queues, more, is_cut } = await get("queues");
      paintEach(list, queues, queue);
      paint(note, [!queues.length, more, is_cut], ([none]) => [
        none && h(".panel", empty("There are no queues. A daemon's configuration declares them.")),
        more > 0 && h("p.warning", `${count(more)} more queues are not shown.`),
        is_cut && h("p.warning", "So many runs are unfinished that not all were counted."),
      ]);
    },
  };
}

function queue(q) {
  return h(`article.panel.card.${q.limits && !q.paused_until ? "" : "parked"}`, { ariaLabel: q.name },
    h(".line", h("h2", q.name), q.limits && h("span.dim", limits(q.limits))),
    !q.limits && h("p.warning", "No daemon has this queue, so it limits nothing."),
    q.paused_until && h("p.warning", "Its calls are paused until ", utc(q.paused_until), ", as a retry-after asked."),
    h(".quarters", Object.entries(COLUMNS).map(([key, label]) => column(label, q[key]))),
    q.idle > 0 && h("p.dim", `Runs that are suspended or parked: ${count(q.idle)}`));
}

function limits({ concurrency, rate, period_s, per_group }) {
  const parts = [concurrency && `${count(concurrency)} at once`, rate && `${count(rate)} every ${period_s} s`, per_group && `${count(per_group)} at once in a group`];
  return parts.filter(Boolean).join(" · ") || "no limits";
}

function column(label, { count: n, named }) {
  return h("div", { role: "group", ariaLabel: label }, h("h3", label), h("b.big", count(n)),
    named.map(({ id, user, step }) => h("div", runLink(id, user), user && h("span.tag", user), step && h("span.dim", ` step ${step}`))),
    named.length > 0 && n > named.length && h(".dim", `and ${count(n - named.length)} more`));
}
