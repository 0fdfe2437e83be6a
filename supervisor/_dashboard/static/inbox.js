// All that needs a person. The cards stay as they are laid out until the person asks for new ones.
import { get } from "./api.js";
import { cancelButton, forkButton, retryButton } from "./dialogs.js";
import { h, paint } from "./dom.js";
import { ago, dollars, empty, pager, pill, runLink } from "./parts.js";
import { questionList } from "./questions.js";

export function inboxPage(fields) {
  const list = h(".stack"), news = h("span.grow.clipped.warning", { role: "status" });
  let parked = new Map(), failed = new Map(), latest;

  function layOut(isUnbidden) {
    const cardsOf = (runs) => new Map(runs.map((run) => [run.number, card(run, isUnbidden)]));
    const nodes = (cards) => [...cards.values()].map((each) => each.node);
    [parked, failed] = [cardsOf(latest.parked), cardsOf(latest.failed)];
    news.textContent = "";
    list.replaceChildren(h(".stack", nodes(parked),
      !parked.size && h(".panel", empty("Nothing is waiting for you.")),
      (latest.older || fields.before) && h(".foot", h("span"), pager("inbox", fields, latest.older)),
      failed.size > 0 && h("h2", "Latest failures"), nodes(failed)));
  }

  function update() {
    let unseen = latest.parked.filter((run) => !parked.has(run.number)).length + latest.failed.filter((run) => !failed.has(run.number)).length;
    for (const run of [...latest.parked, ...latest.failed, ...latest.others]) {
      for (const cards of [parked, failed]) unseen += cards.get(run.number)?.update(run) > 0;
    }
    const said = unseen ? `${unseen} new` : "";
    if (unseen && !parked.size && !failed.size) layOut(true);
    else if (news.textContent !== said) news.textContent = said;
  }

  const read = () => get("inbox", { before: fields.before, shown: [...parked.keys(), ...failed.keys()].join() });
  let isWanted = true;
  function onclick() {
    isWanted = true;
    dispatchEvent(new Event("changed"));
  }
  return {
    node: h(".narrow", h(".bar.sticky", h("h1", "Inbox"), news, h("button", { onclick }, "Refresh the list")), list),
    async refresh(counted, isLatest) {
      const found = await read();
      if (!isLatest()) return;
      latest = found;
      if (isWanted) layOut(false);
      else update();
      isWanted = false;
    },
  };
}

/** Only its bar changes, and that has a fixed height. */
function card(first, isUnbidden) {
  const bar = h(".bar"), asks = h(".stack"), questions = questionList(asks), hasFailed = first.status === "failed";
  const node = h("article.panel.card", { ariaLabel: first.id, tabIndex: -1 },
    h("div", runLink(first.id, first.user), first.user && h("span.tag", first.user),
      h(".dim.clipped", first.actor, " · ", ago(first.updated), first.usage.tokens > 0 && ` · ${dollars(first.usage.cost_usd)}`)),
    bar, hasFailed && h("p.prose", first.detail), asks);
  let run;
  function update(now) {
    run = now;
    node.className = `panel card ${run.status}`;
    paint(bar, [run.status, run.reason, run.cancelling, run.retried_as], () => [pill(run),
      h("span.dim.grow.clipped", run.retried_as && ["Retried as ", runLink(run.retried_as, run.user)]),
      hasFailed ? retryButton(run) : [forkButton(() => run), cancelButton(run)]]);
    return questions.update(run);
  }
  update(first);
  questions.showNew(isUnbidden);
  return { node, update };
}
