// The list of runs.
import { get } from "./api.js";
import { h } from "./dom.js";
import { filterInput, listing } from "./listing.js";

const AGES = { "": "Any time", "1h": "Last hour", "1d": "Last day", "7d": "Last week", "30d": "Last 30 days" };

export function runsPage(fields) {
  const ages = Object.entries(AGES).map(([value, label]) => h("option", { value, selected: value === fields.since }, label));
  const list = listing("runs", fields, [
    filterInput(fields, "search", "Search ids"), filterInput(fields, "actor", "Actor"), filterInput(fields, "user", "User"),
    h("select", { name: "since", ariaLabel: "Started" }, ages),
  ]);
  return {
    node: h("div", list.tiles, h(".panel", list.body)),
    async refresh(counted, isLatest) {
      const { status, before, search, actor, user, since } = fields, filter = { search, actor, user, since };
      const counting = Object.values(filter).some(Boolean) ? get("counts", filter) : counted;
      const [{ counts }, page] = await Promise.all([counting, get("runs", { ...filter, status, before })]);
      if (isLatest()) list.draw(counts, page);
    },
  };
}
