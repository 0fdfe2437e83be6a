// The forms and dialogs with which a person steers a run.
import { get, post } from "./api.js";
import { h } from "./dom.js";
import { href } from "./parts.js";

const CAPS = { max_tokens: "tokens", max_cost_usd: "dollars", max_wall_clock: "seconds" };
let toastTimer;

function toast(text) {
  const node = Object.assign(document.querySelector("#toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (node.hidden = true), 8000);
}

/** A button that posts what `fields` returns. Its fieldset is off meanwhile, and shows a refusal. */
function doer(spec, label, run, fields, then) {
  async function onclick({ target }) {
    const set = target.closest("fieldset"), refusal = set.querySelector(".refusal");
    set.disabled = true;
    try {
      const action = { id: run.id, user: run.user, ...fields() };
      const { id, by } = await post(action);
      if (!by) toast(`Only recorded: the dashboard waits for too many runs. 'perdure serve' would run ${id}.`);
      else if (by === "daemon" || action.verb === "cancel") toast("Recorded.");
      else toast(`Recorded. No daemon is up, so the dashboard keeps ${id} going.`);
      refusal.textContent = "";
      then?.(id);
    } catch (error) {
      refusal.textContent = error.message;
    }
    set.disabled = false;
    dispatchEvent(new Event("acted"));
  }
  return h(spec, { onclick }, label);
}

const form = (...children) => h("fieldset", children, h("p.refusal", { role: "alert" }));
const field = (label, more) => h("input.grow", { placeholder: label, ariaLabel: label, ...more });
const call = (c) => h(".call", h("b", c.name), h("span.dim", ` step ${c.step}`, c.run && ` of ${c.run}`), h("pre", c.arguments));

export function questions(run) {
  if (run.status !== "parked") {
    const doubts = run.in_doubt.map((c) => [h("p", "This call may or may not have taken effect:"), call(c)]);
    return [doubts, run.approvals.map((c) => approval(run, c))];
  }
  const asked = { in_doubt: run.in_doubt, approval: run.approvals }[run.reason]?.length;
  return [run.in_doubt.map((c) => doubt(run, c)), run.approvals.map((c) => approval(run, c)), !asked && resume(run)];
}

function doubt(run, c) {
  const { step, seq } = c, result = field('Its result as JSON, such as "sent"'), error = field("An error for the actor");
  return form(call(c),
    h(".answers",
      result, doer("button.primary", "It took effect", run, () => ({ verb: "done", step, seq, text: result.value })),
      error, doer("button", "Fail the step", run, () => ({ verb: "fail", step, seq, text: error.value })),
      h("span.dim", "If it did not take effect:"), doer("button", "Run it again", run, () => ({ verb: "retry", step, seq }))));
}

function approval(run, c) {
  const { step, seq } = c, reason = field("A reason, if you deny it");
  const name = field("Your name", { value: localStorage.getItem("name") ?? "", oninput: () => localStorage.setItem("name", name.value) });
  const fate = c.on_timeout === "approve" ? "approved" : "denied";
  return form(call(c),
    c.deadline && h("p.dim", `With no answer, it is ${fate} at ${new Date(c.deadline).toLocaleString()}.`),
    h(".line", name, reason, doer("button", "Deny", run, () => ({ verb: "deny", step, seq, text: reason.value, by: name.value })),
      doer("button.primary", "Approve", run, () => ({ verb: "approve", step, seq, by: name.value }))));
}

function resume(run) {
  if (!run.raise) return form(doer("button.primary", "Resume", run, () => ({ verb: "resume" })));
  const { id, cap, now } = run.raise, amount = field(cap, { type: "number", step: "any", value: now * 2 });
  return form(h(".line", h("span", `New ${cap}${id === run.id ? "" : ` of ${id}`}, in ${CAPS[cap]}`), amount,
    doer("button.primary", "Raise budget", run, () => ({ verb: "resume", id, caps: { [cap]: Number(amount.value) } }))));
}

function dialog(title, body, confirm) {
  const node = h("dialog", { onclose: () => node.remove(), ariaLabel: title });
  const close = () => node.close();
  node.append(h("h2", title), form(body, h(".line", h("span.grow"), h("button", { onclick: close }, "Back"), confirm(close))));
  document.body.appendChild(node).showModal();
}

export function cancelButton(run) {
  const onclick = () => dialog(`Cancel ${run.id}?`, h("p", "Its descendants are cancelled too. This cannot be undone."),
    (close) => doer("button.danger", "Cancel the run", run, () => ({ verb: "cancel" }), close));
  return !["completed", "failed", "cancelled"].includes(run.status) && h("button", { onclick }, "Cancel…");
}

export const forkButton = (run, at, label = "Fork…") => h("button", { onclick: () => fork(run, at()) }, label);

/** The button works only once the effects of a fork at that very event are on the screen. */
function fork(run, at) {
  const seq = field("Event", { type: "number", min: 1, value: at, oninput: preview });
  const name = field("New id (optional)"), effects = h(".effects");
  let confirm;
  async function preview() {
    const asked = seq.value;
    confirm.disabled = true;
    const { repeats, count, error } = await get("repeats", { id: run.id, user: run.user, at: asked }).catch((error) => ({ error }));
    if (asked !== seq.value) return;
    if (error) return effects.replaceChildren(h("p.refusal", error.message));
    const warning = `The fork may repeat ${count} at-most-once ${count === 1 ? "call" : "calls"}:`;
    effects.replaceChildren(count ? h("p.warning", warning) : h("p", "The fork repeats no at-most-once call."), ...repeats.map(call));
    if (count > repeats.length) effects.append(h("p.warning", `Only the first ${repeats.length} are shown.`));
    confirm.disabled = false;
  }
  dialog(`Fork ${run.id}`, [h(".line", h("span", "At event"), seq, name), effects], (close) =>
    (confirm = doer("button.primary", "Fork", run, () => ({ verb: "fork", seq: Number(seq.value), text: name.value }), (id) => {
      close();
      location.hash = href("run", { id, user: run.user });
    })));
  preview();
}
