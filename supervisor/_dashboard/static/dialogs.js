// Cancel, fork and retry, each of which first says in a dialog what it will do.
import { LONG_MS, get } from "./api.js";
import { h } from "./dom.js";
import { call, doer, field, form } from "./forms.js";
import { count, hasEnded, href, runName } from "./parts.js";

function dialog(title, body, confirm) {
  const node = h("dialog", { onclose: () => node.remove(), ariaLabel: title });
  const close = () => node.close();
  node.append(h("h2", title), form(body, h(".line", h("span.grow"), h("button", { onclick: close }, "Back"), confirm(close))));
  document.body.appendChild(node).showModal();
  addEventListener("hashchange", close, { once: true });
}

export function cancelButton(run) {
  const onclick = () => dialog(`Cancel ${runName(run)}?`, h("p", "Its descendants are cancelled too. This cannot be undone."),
    (close) => doer("button.danger", "Cancel the run", run, { fields: () => ({ verb: "cancel" }), did: () => `Cancelled ${runName(run)}.`, then: close }));
  return !hasEnded(run) && h("button", { onclick }, "Cancel…");
}

/** `run` is a function, since the run goes on while its button stays. */
export const forkButton = (run, at, label = "Fork…") => h("button", { onclick: () => fork(run(), at ?? run().fork_at) }, label);
export const retryButton = (run) => run.can_retry && h("button.primary", { onclick: () => retry(run) }, "Retry…");

const goTo = (run, close) => (id) => {
  close();
  location.hash = href("run", { id, user: run.user });
};

function repeated(what, { repeats, count: n, is_cut }) {
  if (!n) return [h("p", `The ${what} repeats no at-most-once call.`)];
  const warning = `The ${what} may repeat ${count(n)}${is_cut ? " or more" : ""} at-most-once ${n === 1 ? "call" : "calls"}:`;
  const rest = n > repeats.length ? [h("p.warning", `Only the first ${repeats.length} are shown.`)] : [];
  return [h("p.warning", warning), ...repeats.map(call), ...rest];
}

/** The button works only once the effects of a fork at that very event are on the screen. */
function fork(run, at) {
  const seq = field("Event", null, { type: "number", min: 1, value: at, oninput: preview });
  const name = field("New id (optional)", [run.user, run.id, "fork"]), effects = h(".effects");
  let confirm, seen;
  async function preview() {
    const asked = seq.value;
    confirm.disabled = true;
    const found = /^[0-9]{1,9}$/.test(asked)
      ? await get("repeats", { id: run.id, user: run.user, at: asked }, LONG_MS).catch((error) => ({ error: error.message }))
      : { error: "Give the number of an event in the timeline." };
    if (asked !== seq.value) return;
    if (found.error) return effects.replaceChildren(h("p.refusal", found.error));
    effects.replaceChildren(...repeated("fork", found));
    seen = found.digest;
    confirm.disabled = false;
  }
  const hint = run.can_retry && h("p.dim", "A fork keeps every failure up to that event, a child's too. Retry tries them again.");
  dialog(`Fork ${runName(run)}`, [hint, h(".line", h("span", "At event"), seq, name), effects], (close) =>
    (confirm = doer("button.primary", "Fork", run, {
      inputs: [seq, name], fields: () => ({ verb: "fork", seq: Number(seq.value), text: name.value, repeats: seen }),
      did: (id) => `Forked ${runName(run)} at event ${seq.value} as ${id}.`, then: goTo(run, close),
    })));
  preview();
}

async function retry(run) {
  const effects = h(".effects", h("p.dim", "Looking for calls that it may repeat…"));
  let confirm, seen;
  dialog(`Retry ${runName(run)}?`, [h("p", "A new run keeps all that succeeded, and tries what failed again, against the same budget."), effects],
    (close) => (confirm = doer("button.primary", "Retry", run, {
      fields: () => ({ verb: "retry_run", repeats: seen }), did: (id) => `Retried ${runName(run)} as ${id}.`, then: goTo(run, close),
    })));
  confirm.disabled = true;
  try {
    const found = await get("retry-repeats", { id: run.id, user: run.user }, LONG_MS);
    effects.replaceChildren(...repeated("retry", found));
    seen = found.digest;
    confirm.disabled = false;
  } catch (error) {
    effects.replaceChildren(h("p.refusal", error.message));
  }
}
