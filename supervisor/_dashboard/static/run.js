// One run.
import { cancelButton, forkButton, questions } from "./actions.js";
import { get } from "./api.js";
import { conversation } from "./conversation.js";
import { h, paint } from "./dom.js";
import { ago, count, dollars, empty, href, meter, pill, runLink, span, turn } from "./parts.js";
import { timeline } from "./timeline.js";

const METERS = [["Cost", "max_cost_usd", dollars], ["Tokens", "max_tokens", count], ["Running time", "max_wall_clock", span]];

export function runPage({ id, user = "", tab, at }) {
  const name = { id, user };
  if (tab !== "conversation" && tab !== "output") tab = "timeline";
  const title = h(".line.grow"), buttons = h(".line"), why = h("div"), asks = h(".stack"), tabs = h(".tabs");
  const body = h("div"), foot = h("div"), cost = h("section.panel"), side = h(".stack"), live = h(".stack"), state = h(".stack");
  const draw = { timeline, conversation }[tab]?.(body, name);
  const node = h(".stack", { hidden: true }, h(".line", title, buttons),
    h(".columns", h(".stack", h(".panel.card", why, asks, live), h(".panel", tabs, body, foot)), h(".stack", cost, state, side)));
  let forkAt, seen;
  return {
    node,
    async refresh() {
      const run = await get("run", name), { card } = run;
      forkAt = card.fork_at;
      name.user = user = card.user; // The server may have been started with --user.
      node.hidden = false;
      why.parentNode.className = `panel card ${card.status}`;
      paint(title, [card.status, card.reason], () => [h("h1", id), user && h("span.tag", user), pill(card)]);
      paint(buttons, card.status, () => [forkButton(name, () => forkAt), cancelButton(card)]);
      paint(why, [run.why, run.stalled], () => [h("p.prose.why", run.why), run.stalled && h("p.warning", run.stalled)]);
      paint(asks, [card.status, card.reason, card.in_doubt, card.approvals, card.raise], () => questions(card));
      this.isWriting = run.writing.length > 0;
      paint(live, run.writing, (texts) => texts.map((text) => h(".message.assistant", h("h3", "writing"), h("p.prose", text))));
      paint(state, [run.published, run.emitted], ([published, emitted]) => [
        published.length > 0 && h("section.panel", h("h3", "Published"), h("dl", published.map(([name, value]) => [h("dt", name), h("dd.prose", value)]))),
        emitted.length > 0 && h("section.panel", h("h3", "Lately emitted"), emitted.map((value) => h("pre", value))),
      ]);
      paint(tabs, run.talks, () => ["timeline", run.talks && "conversation", "output"].map((each) =>
        each && h("a", { href: href("run", { ...name, tab: each }), ariaCurrent: each === tab }, each)));
      paint(cost, [run.spent, card.budget, card.usage], () => costs(run));
      paint(side, [run.crashes, run.next, run.children, run.blocked_by, run.wake_at, card.attempt, run.host, run.pid], () => facts(run));
      if (!draw) return paint(body, [run.result, run.traceback, run.output], () => output(run));
      if (seen === run.events) return;
      const page = await get(tab, { ...name, at });
      seen = run.events;
      draw(page);
      paint(foot, [page.items.at(-1)?.seq, page.total], () => page.total > page.size && pages(page, { ...name, tab }));
    },
  };
}

function pages({ items, total, size }, fields) {
  const first = items[0].seq, last = items.at(-1).seq, to = (at) => href("run", { ...fields, at });
  return h(".foot", h("span", `${count(first)} to ${count(last)} of ${count(total)}`),
    turn("First", first > 1 && to(size)), turn("Earlier", first > 1 && to(first - 1)),
    turn("Later", last < total && to(last + size < total && last + size)), turn("Latest", last < total && to(0)));
}

function costs({ spent, card: { budget, usage } }) {
  return [
    METERS.map(([label, cap, spell]) => h(".gauge",
      h(".line", h("span.dim.grow", label), h("b", spell(spent[cap])), budget[cap] && h("span.dim", `of ${spell(budget[cap])}`)),
      budget[cap] && meter(spent[cap], budget[cap]))),
    usage.cut_off_calls > 0 && h("p.dim", `Of that, calls cut off: ${count(usage.cut_off_tokens)} tokens, ${dollars(usage.cut_off_cost_usd)}`),
  ];
}

function facts(run) {
  const { card } = run, link = (id) => id && h("div", runLink(id, card.user));
  const known = {
    Actor: h("span", { title: run.target }, card.actor), Started: ago(card.created), Attempts: String(card.attempt), Host: run.host, Pid: run.pid,
    Queue: run.queue, Wakes: run.wake_at && new Date(run.wake_at).toLocaleString(), Parent: link(card.parent),
    "Forked from": link(run.forked_from), "Blocked by": link(run.blocked_by), Children: run.children.length > 0 && run.children.map(link),
  };
  const section = (name, items) => items.length > 0 && h("section.panel", h("h3", name), items);
  return [
    h("section.panel", h("dl", Object.entries(known).map(([label, value]) => (value ? [h("dt", label), h("dd", value)] : null)))),
    section(run.crashes_since || run.crashes.length > 10 ? "Latest crashes" : "Crashes", run.crashes.slice(-10).map(crash)),
    section("From a terminal", run.next.map((next) => h("details", h("summary", next.when), h("pre.command", next.command)))),
  ];
}

/** An idempotent call leaves no record until it ends, so the log cannot say that none ran again. */
function crash({ attempt, cause, interrupted, repeated, tokens, cost_usd }) {
  const list = (label, steps) => steps.length > 0 && h(".dim", label, steps.map((step) => step.name).join(", "));
  return h("div", h("b", `Attempt ${attempt}`), ` ${cause}`,
    list("Cut off ", interrupted) || h(".dim", "No recorded call was cut off"), list("Repeated ", repeated),
    tokens > 0 && h(".dim", `At most ${count(tokens)} tokens, ${dollars(cost_usd)}`));
}

function output(run) {
  const parts = { Result: run.result, Traceback: run.traceback, Printed: run.output, Input: run.input, Code: run.target };
  const shown = Object.entries(parts).filter(([, text]) => text);
  return shown.length ? shown.map(([label, text]) => h("section", h("h3", label), h("pre", text))) : empty("Nothing yet.");
}
