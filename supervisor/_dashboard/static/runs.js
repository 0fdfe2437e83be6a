// The list of runs.
import { get } from "./api.js";
import { h, paint, paintEach } from "./dom.js";
import { ago, count, dollars, empty, href, meter, pager, pill, runLink, table } from "./parts.js";

const STATUSES = ["running", "queued", "waiting", "parked", "completed", "failed", "cancelled"];
const AGES = { "": "Any time", "1h": "Last hour", "1d": "Last day", "7d": "Last week", "30d": "Last 30 days" };

export function runsPage(fields) {
  const { status, actor, user, since, before } = fields;
  const filter = { status, actor, user, since };
  const tiles = h(".tiles"), rows = h("tbody"), foot = h("div");
  const headers = ["Run", "Actor", "Status", "#Attempts", "#Tokens", "#Cost", "Budget", "#Started"];
  return {
    node: h("div", tiles, h(".panel", filters(filter), table(headers, rows), foot)),
    async refresh(counted) {
      const [counts, { runs, older }] = await Promise.all([counted, get("runs", { ...filter, before })]);
      const all = Object.values(counts).reduce((a, b) => a + b, 0);
      const shown = [[undefined, all], ...STATUSES.map((each) => [each, counts[each] ?? 0])];
      paintEach(tiles, shown, ([each, n]) =>
        h(`a.tile.${each ?? ""}`, { href: href("runs", { ...filter, status: each }), ariaCurrent: each === status },
          h("b", count(n)), h("span", each ?? "all")));
      paintEach(rows, runs, row);
      // A parent's cost includes its children's.
      const own = runs.filter((run) => !runs.some((r) => r.id === run.parent && r.user === run.user));
      const cost = own.reduce((sum, run) => sum + run.usage.cost_usd, 0);
      paint(foot, [runs.length, cost, older, !all], () => [
        !runs.length && empty(all ? "No run matches." : "No runs yet. 'perdure run' starts one."),
        h(".foot", h("span", `${runs.length} on this page, costing ${dollars(cost)}`), pager("runs", fields, older)),
      ]);
    },
  };
}

function filters(filter) {
  const input = (name, label) => h("input", { name, placeholder: label, ariaLabel: label, value: filter[name] ?? "" });
  const ages = Object.entries(AGES).map(([value, label]) => h("option", { value, selected: value === filter.since }, label));
  const onsubmit = (event) => {
    event.preventDefault();
    const { id, ...given } = Object.fromEntries(new FormData(event.target));
    location.hash = id ? href("run", { id, user: given.user }) : href("runs", { ...filter, ...given });
  };
  return h("form.filters", { onsubmit }, input("id", "Open a run by id"), input("actor", "Actor"), input("user", "User"),
    h("select", { name: "since", ariaLabel: "Started", onchange: (event) => event.target.form.requestSubmit() }, ages),
    h("button", "Apply"));
}

function row(run) {
  const { usage, budget } = run;
  const shares = [usage.cost_usd / budget.max_cost_usd, usage.tokens / budget.max_tokens].filter((n) => n >= 0);
  return h("tr",
    h("td", runLink(run.id, run.user), run.user && h("span.tag", run.user), run.parent && h("span.tag", "child")),
    h("td", run.actor), h("td", pill(run)), h("td.figure", run.attempt),
    h("td.figure", usage.tokens ? count(usage.tokens) : "–"), h("td.figure", usage.tokens ? dollars(usage.cost_usd) : "–"),
    h("td", shares.length > 0 && meter(Math.max(...shares), 1)), h("td.figure.dim", ago(run.created)));
}
