// The process tree.
import { get } from "./api.js";
import { h, paint, paintEach } from "./dom.js";
import { ago, empty, figure, runLink, table } from "./parts.js";

export function processesPage() {
  const rows = h("tbody"), note = h("div");
  const headers = ["Process", "Run or name", "#Pid", "#Resident memory", "#CPU time", "#Started"];
  return {
    node: h(".panel", table(headers, rows), note),
    async refresh() {
      const { processes } = await get("processes");
      paintEach(rows, processes, row);
      paint(note, !processes.length, (none) => none && empty("No supervisor is up on this host. 'perdure serve' starts a daemon."));
    },
  };
}

function row(p) {
  const role = h(p.depth ? "span.branch" : "span", h(`span.pill.${p.role === "actor" ? "running" : "queued"}`, p.role));
  role.style.marginLeft = `${Math.max(p.depth * 26 - 14, 0)}px`;
  return h("tr", h("td", role),
    h("td", p.user == null ? p.run || (p.role === "subprocess" && p.name) : runLink(p.run, p.user)),
    figure("pid", p.pid), h("td.figure", p.name && `${Math.round(p.memory / 2 ** 20)} MiB`),
    figure("CPU", p.name && `${p.cpu_s.toFixed(1)} s`), h("td.figure.dim", p.name && ago(p.started)));
}
