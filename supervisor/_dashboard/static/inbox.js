// All that needs a person.
import { cancelButton, forkButton, questions } from "./actions.js";
import { get } from "./api.js";
import { h, paint, paintEach } from "./dom.js";
import { ago, dollars, empty, pager, pill, runLink } from "./parts.js";

export function inboxPage(fields) {
  const parked = h(".stack"), foot = h("div"), heading = h("div"), failed = h(".stack");
  return {
    node: h(".narrow", h("h1", "Inbox"), parked, foot, heading, failed),
    async refresh() {
      const inbox = await get("inbox", { before: fields.before });
      paintEach(parked, inbox.parked, card);
      paintEach(failed, inbox.failed, card);
      paint(foot, [!inbox.parked.length, inbox.older], ([none, older]) => [
        none && h(".panel", empty("Nothing is waiting for you.")),
        (older || fields.before) && h(".foot", h("span"), pager("inbox", fields, older)),
      ]);
      paint(heading, inbox.failed.length > 0, (any) => any && h("h2", "Latest failures"));
    },
  };
}

function card(run) {
  return h(`article.panel.card.${run.status}`,
    h(".line", runLink(run.id, run.user), run.user && h("span.tag", run.user), pill(run),
      h("span.dim.grow", run.actor, " · ", ago(run.updated), run.usage.tokens > 0 && ` · ${dollars(run.usage.cost_usd)}`),
      forkButton(run, () => run.fork_at), cancelButton(run)),
    h("p.prose", run.detail), questions(run));
}
