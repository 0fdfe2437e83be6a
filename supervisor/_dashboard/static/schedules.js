// Each schedule, with its next tick and its latest runs.
import { get } from "./api.js";
import { h, paint, paintEach } from "./dom.js";
import { empty, facts, href, pill, runLink, utc } from "./parts.js";

export function schedulesPage() {
  const list = h(".stack"), note = h(".stack");
  return {
    node: h(".narrow.stack", h("h1", "Schedules"), list, note),
    async refresh() {
      const { schedules, daemon } = await get("schedules");
      paintEach(list, schedules.map((each) => ({ ...each, daemon })), schedule);
      paint(note, !schedules.length, (none) => none && h(".panel", empty("There are no schedules. A daemon's configuration declares them.")));
    },
  };
}

function schedule({ name, cron, timezone, actor, user, queue, next, latest, daemon }) {
  const tick = next ? [utc(next), !daemon && h(".warning", "only if a daemon is up")] : "unknown";
  return h("article.panel.card", { ariaLabel: name }, h("h2", name),
    h(".halves",
      facts({ When: [h("code", cron), ` in ${timezone}`], "Next tick": tick, Actor: actor, User: user, Queue: queue }),
      h(".runs", h("h3", "Latest runs"), latest.map((run) => h(".line", h("span.grow", runLink(run.id, run.user)), pill(run))),
        latest.length ? h("a.id", { href: href("runs", { search: `${name}@`, user }) }, "All its runs") : h("p.dim", "None yet."))));
}
