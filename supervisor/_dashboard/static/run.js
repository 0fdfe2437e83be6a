// One run.
import { get } from "./api.js";
import { conversation } from "./conversation.js";
import { cancelButton, forkButton, retryButton } from "./dialogs.js";
import { h, paint } from "./dom.js";
import { call } from "./forms.js";
import { filterInput, listing } from "./listing.js";
import { ago, count, dollars, empty, facts, hasEnded, href, meter, pill, runLink, span, turn, utc } from "./parts.js";
import { questionList } from "./questions.js";
import { timeline } from "./timeline.js";

const TABS = ["timeline", "conversation", "children", "output"];
const METERS = [["Cost", "max_cost_usd", dollars], ["Tokens", "max_tokens", count], ["Running time", "max_wall_clock", span]];

/** All that can change in height stands below the questions, so that they never move. */
export function runPage(fields) {
  const { id, at } = fields, name = { id, user: fields.user ?? "" };
  const tab = TABS.includes(fields.tab) ? fields.tab : "timeline";
  const title = h("div"), bar = h(".bar"), asks = h(".panel.card.stack.parked"), why = h(".stack"), tabs = h(".tabs");
  const body = h("div"), foot = h("div"), cost = h("section.panel"), side = h(".stack"), live = h(".stack"), state = h(".stack");
  let card, seen;
  const questions = questionList(asks), draw = { timeline, conversation }[tab]?.(body, () => card);
  const children = tab === "children" && listing("run", fields, [filterInput(fields, "search", "Search ids")], { isOfChildren: true });
  if (children) body.append(h(".children", children.tiles, children.body));
  const node = h(".stack", { hidden: true }, h("div", title, bar),
    h(".columns", h(".stack", asks, h(".panel.card", why, live), h(".panel", tabs, body, foot)), h(".stack", cost, state, side)));
  return {
    node,
    async refresh(counted, isLatest) {
      const run = await get("run", name);
      if (!isLatest()) return;
      questions.update(run.card);
      questions.showNew(Boolean(card));
      card = run.card;
      name.user = card.user; // The server may have been started with --user.
      node.hidden = false;
      why.parentNode.className = `panel card ${card.status}`;
      paint(title, card.user, (user) => h("h1", id, user && h("span.tag", user)));
      paint(bar, [card.status, card.reason, card.cancelling, card.can_retry], () =>
        [pill(card), h("span.grow"), retryButton(card), forkButton(() => card), cancelButton(card)]);
      paint(why, [run.why, run.stalled, run.outage, card.status, card.in_doubt, card.progress, card.retried_as], () => situation(run));
      this.isWriting = run.writing.length > 0;
      paint(live, run.writing, (texts) => texts.map((text) => h(".message.assistant", h("h3", "writing"), h("p.prose", text))));
      paint(state, [run.published, run.emitted], ([published, emitted]) => [
        published.length > 0 && h("section.panel", h("h3", "Published"), h("dl", published.map(([name, value]) => [h("dt", name), h("dd.prose", value)]))),
        emitted.length > 0 && h("section.panel", h("h3", "Lately emitted"), emitted.map((value) => h("pre", value))),
      ]);
      const offered = { timeline: true, conversation: run.talks, children: run.has_children, output: true };
      paint(tabs, offered, () => TABS.map((each) =>
        offered[each] && h("a", { href: href("run", { ...name, tab: each }), ariaCurrent: each === tab }, each)));
      paint(cost, [run.spent, card.budget, card.usage], () => costs(run));
      paint(side, [run.crashes, run.next, run.blocked_by, run.wake_at, run.unknown_queues, card.attempt, run.host, run.pid], () => about(run));
      if (children) {
        const page = await get("children", { ...name, status: fields.status, search: fields.search, before: fields.before });
        return isLatest() && children.draw(page.counts, page);
      }
      if (!draw) return paint(body, [run.result, run.traceback, run.output], () => output(run));
      if (seen === run.events) return;
      const page = await get(tab, { ...name, at });
      seen = run.events;
      draw(page);
      paint(foot, [page.items.at(-1)?.seq, page.total], () => page.total > page.size && pages(page, { ...name, tab }));
    },
  };
}

function situation({ why, stalled, outage, card }) {
  return [
    h("p.prose.why", why), stalled && h("p.warning", stalled),
    outage && !hasEnded(card) && h("p.prose.warning", `The last call to the model failed: ${outage}`),
    card.retried_as && h("p", "Retried as ", runLink(card.retried_as, card.user)),
    card.progress && batch(card),
    hasEnded(card) && card.in_doubt.map((c) => [h("p", "This call may or may not have taken effect:"), call(c)]),
  ];
}

function batch({ id, user, progress: { done, failed, total } }) {
  const share = (tone, n) => {
    const fill = h(`i.${tone}`);
    fill.style.width = `${(100 * n) / (total || 1)}%`;
    return fill;
  };
  const failures = h("a.id", { href: href("run", { id, user, tab: "children", status: "failed" }) }, `${count(failed)} failed`);
  return h(".gauge.batch", h("p", `${count(done)} of ${count(total)} items done`, failed > 0 && [", ", failures]),
    h("span.meter", share("completed", done), share("failed", failed)));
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

function about(run) {
  const { card } = run, link = (id) => id && h("div", runLink(id, card.user));
  const known = {
    Actor: h("span", { title: run.target }, card.actor), Started: ago(card.created), Attempts: String(card.attempt), Host: run.host, Pid: run.pid,
    Queue: run.queue && h("a.id", { href: "#queues" }, run.queue), Priority: run.priority && String(run.priority), Group: run.group,
    "Unknown queues": run.unknown_queues.length > 0 && h("span.warning", run.unknown_queues.join(", ")),
    Wakes: run.wake_at && utc(run.wake_at), Parent: link(card.parent),
    "Forked from": link(run.forked_from), "Blocked by": link(run.blocked_by), "Retry of": link(run.retry_of),
  };
  const section = (name, items) => items.length > 0 && h("section.panel", h("h3", name), items);
  return [
    h("section.panel", facts(known)),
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
