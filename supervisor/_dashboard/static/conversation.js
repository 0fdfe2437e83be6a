// An agent's messages.
import { h, paint, paintEach } from "./dom.js";
import { count, dollars, empty, runLink } from "./parts.js";

export function conversation(node, run) {
  const head = h(".stack"), list = h(".stack");
  node.append(h("section.stack", head, list));
  return ({ items, system, after, cut_at }) => {
    paint(head, [system, after, cut_at, !items.length], () => [
      !items.length && empty("This run holds no conversation."),
      after && h("p", "Continues ", runLink(after, run().user)),
      cut_at && h("p.warning", `Only the first ${count(cut_at)} events of the log were read.`),
      system && h("details", h("summary", "System prompt"), h("pre", system)),
    ]);
    paintEach(list, items, message);
  };
}

function message({ role, parts, about = [], bill }) {
  const who = role === "user" && parts.every((p) => p.kind === "result" || p.kind === "error") ? "tools" : role;
  const facts = [...about, ...(bill ? [`${count(bill.tokens)} tokens`, dollars(bill.cost_usd).replace("unknown", "price unknown")] : [])];
  return h(`.message.${who}`, h("h3", who), h(".stack", parts.map(part), facts.length > 0 && h("p.dim", facts.join(" · "))));
}

function part({ kind, label, text }) {
  if (kind === "text") return h("p.prose", text);
  const open = kind !== "thinking" && text.length < 600;
  return h(`details.${kind}`, { open }, h("summary", kind === "call" ? ["calls ", h("b", label)] : label), h("pre", text));
}
