// A filtered, paged table of runs, under their counts by status.
import { h, paint, paintEach } from "./dom.js";
import { ago, count, dollars, empty, figure, href, meter, pager, pill, runLink, table } from "./parts.js";

const STATUSES = ["running", "queued", "waiting", "parked", "completed", "failed", "cancelled"];

export const filterInput = (fields, name, label) => h("input", { name, placeholder: label, ariaLabel: label, value: fields[name] ?? "" });

/** The `controls` filter as one types. They change `fields`, and the address with it, in place. */
export function listing(page, fields, controls, { isOfChildren = false } = {}) {
  const tiles = h(".tiles"), rows = h("tbody"), foot = h("div");
  const headers = ["Run", "Status", "Actor", "#Attempts", "#Tokens", "#Cost", "Budget", "#Started"];
  let counts = {};

  function drawTiles() {
    const all = Object.values(counts).reduce((a, b) => a + b, 0);
    const shown = [[undefined, all], ...STATUSES.map((each) => [each, counts[each] ?? 0])];
    const linked = shown.map(([status, n]) => [status, n, href(page, { ...fields, status, before: "", back: "" })]);
    paintEach(tiles, linked, ([status, n, to]) =>
      h(`a.tile.${status ?? ""}`, { href: to, ariaCurrent: status === fields.status }, h("b", count(n)), h("span", status ?? "all")));
  }

  function apply(event) {
    event.preventDefault();
    for (const control of controls) fields[control.name] = control.value.trim();
    fields.before = fields.back = "";
    history.replaceState(null, "", href(page, fields));
    drawTiles();
    dispatchEvent(new Event("changed"));
  }

  return {
    tiles,
    body: [h("form.filters", { role: "search", oninput: apply, onsubmit: apply }, controls), table(headers, rows), foot],
    draw(found, { runs, older }) {
      counts = found;
      drawTiles();
      paintEach(rows, runs, (run) => row(run, isOfChildren));
      // A parent's cost includes its children's.
      const own = runs.filter((run) => !runs.some((r) => r.id === run.parent && r.user === run.user));
      const cost = own.reduce((sum, run) => sum + run.usage.cost_usd, 0);
      const isFiltered = isOfChildren || fields.status || fields.before || controls.some((control) => control.value);
      paint(foot, [runs.length, cost, older, fields], () => [
        !runs.length && empty(isFiltered ? "No run matches." : "No runs yet. 'perdure run' starts one."),
        h(".foot", h("span", `${runs.length} on this page, costing ${dollars(cost)}`), pager(page, fields, older)),
      ]);
    },
  };
}

function row(run, isOfChildren) {
  const { usage, budget, progress } = run;
  const shares = [usage.cost_usd / budget.max_cost_usd, usage.tokens / budget.max_tokens].filter((n) => n >= 0);
  const tags = isOfChildren ? [] : [run.user, run.parent && "child"].filter(Boolean);
  return h("tr",
    h("td", runLink(run.id, run.user), tags.map((tag) => h("span.tag", tag))),
    h("td", pill(run), progress && h("span.tag.figure", `${count(progress.done)}/${count(progress.total)}`, progress.failed > 0 && `, ${count(progress.failed)} failed`)),
    h("td", run.actor), figure("attempts", run.attempt),
    figure("tokens", usage.tokens > 0 && count(usage.tokens)), figure("cost", usage.tokens > 0 && dollars(usage.cost_usd)),
    h("td", shares.length > 0 && meter(Math.max(...shares), 1)), h("td.figure.dim", ago(run.created)));
}
